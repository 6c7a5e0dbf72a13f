// Writes the grammar of a turn in the Harmony format:
//
//   root   ::= [analysis next] answer
//   answer ::= calls | final | commentary [next (calls | final)]   as far as the rules allow each
//
// A call may be on the analysis channel too. A model that writes that channel may just as well mean
// to think on, so a header may start with it only where both are allowed. That is not so after a
// thought that pagoda has closed, or may have closed at its budget.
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
    put(writer, "addressed ::= \" " HARMONY_TO_FUNCTION "\" call blank\n"
                "calls ::= (channel \"commentary\")? addressed\n"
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

void put_harmony_root(Writer *writer, bool has_budget) {
    const TurnPlan *plan = writer->plan;
    if (plan->thinking == THINKING_NEVER) {
        put(writer, plan->after_marker ? "root ::= answer\n" : "root ::= rest\n");
    } else {
        buffer_printf(&writer->gbnf, "root ::= %s\nthought ::= text next %s\n",
                      plan->thinking == THINKING_IS_OPEN ? "thought" : "messages",
                      plan->format.calls && !has_budget ? "messages" : "answer");
        buffer_printf(&writer->gbnf,
                      "messages ::= answer | channel \"analysis\" (message thought%s)\n",
                      plan->format.calls ? " | addressed" : "");
    }
    put_headers(writer);
    put_answer(writer);
    grammar_append_text_without(&writer->gbnf, "text", &TEXT(HARMONY_END), 1);
}
