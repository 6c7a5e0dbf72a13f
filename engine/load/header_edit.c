#include "engine/load/header_edit.h"

HeaderEdit header_edit_start(Loader *loader) {
    const Json *metadata = loader->checkpoint.metadata;
    HeaderEdit edit = {loader, json_text(json_get(metadata, "general.architecture"))};
    buffer_append(&edit.members, metadata->items, metadata->count * sizeof(Json));
    return edit;
}

bool header_edit_finish(HeaderEdit *edit, Error *error) {
    size_t count = BUFFER_COUNT(&edit->members, Json);
    Json *object = ARENA_NEW(&edit->loader->arena, Json, 1 + count);
    bool ok = object && !edit->failed && !edit->members.failed;
    if (ok) {
        *object = (Json){JSON_OBJECT, .count = count, .items = object + 1};
        if (count) memcpy(object + 1, edit->members.data, edit->members.size);
        edit->loader->checkpoint.metadata = object;
    }
    buffer_free(&edit->members);
    return ok || error_memory(error);
}

// The three texts as one. It is empty if memory runs out.
static Text join(HeaderEdit *edit, Text first, Text second, Text third) {
    const char *joined = arena_printf(&edit->loader->arena, "%.*s%.*s%.*s", TEXT_ARGS(first),
                                      TEXT_ARGS(second), TEXT_ARGS(third));
    edit->failed |= !joined;
    return text_of(joined ?: "");
}

// ---- Keys ----

#define FOR_EACH_MEMBER(member, edit) FOR_EACH_ITEM(member, &(edit)->members, Json)

static bool is_whole_key(const char *key) {
    Text rest = text_of(key);
    return text_is_listed(text_take_until(&rest, '.'), "general|tokenizer|clip", '|');
}

static Text whole_key(HeaderEdit *edit, const char *key) {
    return is_whole_key(key) ? text_of(key)
                             : join(edit, edit->architecture, TEXT("."), text_of(key));
}

static bool member_has_key(const HeaderEdit *edit, const Json *member, const char *key) {
    Text own = member->key;
    return (is_whole_key(key) || text_equal(text_take_until(&own, '.'), edit->architecture)) &&
           text_is(own, key);
}

const Json *header_get(const HeaderEdit *edit, const char *key) {
    const Json *found = NULL;
    FOR_EACH_MEMBER(member, edit) {
        if (member_has_key(edit, member, key)) found = member;
    }
    return found;
}

int header_get_size(const HeaderEdit *edit, const char *key) {
    int64_t size;
    return json_integer(header_get(edit, key), &size) && size > 0 && size <= INT32_MAX ? (int)size
                                                                                       : 0;
}

void header_remove(HeaderEdit *edit, const char *key) {
    size_t count = 0;
    FOR_EACH_MEMBER(member, edit) {
        if (!member_has_key(edit, member, key))
            BUFFER_ITEMS(&edit->members, Json)[count++] = *member;
    }
    buffer_truncate(&edit->members, count * sizeof(Json));
}

void header_set(HeaderEdit *edit, const char *key, Json value) {
    header_remove(edit, key);
    value.key = whole_key(edit, key);
    buffer_append(&edit->members, &value, sizeof value);
}

static void replace_key_starts(HeaderEdit *edit, Text from, Text to) {
    FOR_EACH_MEMBER(member, edit) {
        Text key = member->key;
        if (text_starts_with(key, from))
            member->key = join(edit, to, text_slice(key, from.size, key.size), TEXT(""));
    }
}

void header_rename_keys(HeaderEdit *edit, const char *from, const char *to) {
    replace_key_starts(edit, whole_key(edit, from), whole_key(edit, to));
}

void header_rename_architecture(HeaderEdit *edit, const char *name) {
    Text former = whole_key(edit, "");
    edit->architecture = text_of(name);
    replace_key_starts(edit, former, whole_key(edit, ""));
    header_set_string(edit, "general.architecture", name);
}

// ---- Tensors ----

Tensor *header_find_tensor(const HeaderEdit *edit, const char *ending) {
    FOR_EACH_HEADER_TENSOR(tensor, edit) {
        if (text_ends_with(tensor->name, text_of(ending))) return tensor;
    }
    return NULL;
}

void header_rename_tensors(HeaderEdit *edit, const char *start, const char *from, const char *to) {
    FOR_EACH_HEADER_TENSOR(tensor, edit) {
        Text name = tensor->name;
        const char *found = memmem(name.data, name.size, from, strlen(from));
        if (!found || !text_starts_with(name, text_of(start))) continue;
        size_t at = (size_t)(found - name.data);
        tensor->name = join(edit, text_slice(name, 0, at), text_of(to),
                            text_slice(name, at + strlen(from), name.size));
    }
}

void header_drop_empty_tensors(HeaderEdit *edit) {
    Buffer *tensors = &edit->loader->tensors;
    size_t count = 0;
    FOR_EACH_HEADER_TENSOR(tensor, edit) {
        if (tensor->width && tensor->row_count) BUFFER_ITEMS(tensors, Tensor)[count++] = *tensor;
    }
    buffer_truncate(tensors, count * sizeof(Tensor));
}
