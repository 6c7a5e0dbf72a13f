// Writes the grammar of a turn in the Harmony format:
//
//   root   ::= [analysis next] answer
//   answer ::= calls | final | commentary [next (calls | final)]   as far as the rules allow each
//
// One message of analysis is all that it allows, so a model whose thought was closed for it cannot
// open another. For the same reason a header that starts with that channel cannot go on to a call.
#include "engine/text/turn/harmony.h"
#include "engine/text/turn/writer.h"

static void put_headers(Writer *writer) {
    put_markup_rule(writer, "next", HARMONY_NEXT);
    put_markup_rule(writer, "channel", HARMONY_CHANNEL);
    put_markup_rule(writer, "constrain", HARMONY_CONSTRAIN);
    put_markup_rule(writer, "message", HARMONY_MESSAGE);
    put(writer, "typed ::= (\" \"? constrain \" \"? \"json\" | \" json\" | \" code\")? message\n"
                "final ::= channel \"final\" typed\n");
}

static void put_calls(Writer *writer) {
    put(writer, "calls ::= (channel \"commentary\")? \" " HARMONY_TO_FUNCTION "\" call blank\n"
                "before-arguments ::= (channel (\"commentary\" | \"analysis\"))? typed\n"
                "after-arguments ::= \"\"\n");
}

// Defines `answer`, which starts with a header, and `rest`, for content that the prompt has begun.
static void put_answer(Writer *writer) {
    const TurnRules *rules = &writer->plan->rules;
    if (!writer->plan->format.calls) {
        put(writer, "answer ::= final response\nrest ::= response\n");
        return;
    }
    put_calls(writer);
    if (rules->tool_choice != TOOL_CHOICE_AUTO) {
        put(writer, "answer ::= calls\nrest ::= next calls\n");
    } else if (rules->response != RESPONSE_TEXT) {
        put(writer, "answer ::= calls | final response\nrest ::= response\n");
    } else {
        put(writer, "answer ::= calls | final text | channel \"commentary\" message rest\n"
                    "rest ::= text (next (calls | final text))?\n");
    }
}

void put_harmony_root(Writer *writer) {
    const TurnPlan *plan = writer->plan;
    if (plan->thinking == THINKING_MAY_OPEN) {
        put(writer, "root ::= (channel \"analysis\" message text next)? answer\n");
    } else if (plan->thinking == THINKING_IS_OPEN) {
        put(writer, "root ::= text next answer\n");
    } else {
        put(writer, plan->after_marker ? "root ::= answer\n" : "root ::= rest\n");
    }
    put_headers(writer);
    put_answer(writer);
    grammar_append_text_without(&writer->gbnf, "text", &TEXT(HARMONY_END), 1);
}
