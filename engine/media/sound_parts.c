#include "engine/media/sound_parts.h"

#include "base/common.h"

enum {
    ID3V1_BYTES = 128,
    MOST_JUNK_BYTES = 4096, // so much may come before or after the sound
};

static Text after(Text text, uint64_t count) {
    return text_slice(text, MIN(count, text.size), text.size);
}

static bool has_at(Text text, uint64_t at, const char *mark) {
    return text_starts_with(after(text, at), text_of(mark));
}

// Where `mark` next is, or else the end.
static size_t find(Text text, size_t from, Text mark) {
    Text rest = after(text, from);
    const char *found = memmem(rest.data, rest.size, mark.data, mark.size);
    return found ? (size_t)(found - text.data) : text.size;
}

static bool contains(Text text, Text mark) {
    return find(text, 0, mark) < text.size;
}

// Bytes past the end count as 0.
static uint8_t byte_at(Text text, uint64_t at) {
    return at < text.size ? text.data[at] : 0;
}

static uint64_t big_endian(Text text, uint64_t at, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++) value = value << 8 | byte_at(text, at + i);
    return value;
}

static uint64_t little_endian(Text text, uint64_t at, int count) {
    return __builtin_bswap64(big_endian(text, at, count)) >> (64 - 8 * count);
}

static Text skip_zeros(Text text) {
    while (text.size && !*text.data) text = after(text, 1);
    return text;
}

static bool take(Text *rest, size_t size, Text *part) {
    *part = text_slice(*rest, 0, size);
    *rest = after(*rest, size);
    return true;
}

static bool refuse_cut(Error *error) {
    return error_set(error, ERROR_INVALID, "is cut short");
}

static bool refuse_gap(size_t size, Error *error) {
    return error_set(error, ERROR_INVALID, "is damaged: %zu bytes of it are not sound", size);
}

// ---- Tags ----

// "ID3", two bytes of version, flags, and a size in four bytes of seven bits. 0 if there is none.
static size_t id3_size(Text text) {
    enum { HEADER_BYTES = 10, HAS_FOOTER = 0x10 };
    if (!has_at(text, 0, "ID3") || byte_at(text, 3) > 4 || big_endian(text, 6, 4) & 0x80808080)
        return 0;
    size_t size = 0;
    for (int i = 6; i < HEADER_BYTES; i++) size = size << 7 | byte_at(text, i);
    return size + (byte_at(text, 5) & HAS_FOOTER ? 2 * HEADER_BYTES : HEADER_BYTES);
}

Text sound_skip_tags(Text file) {
    for (size_t size; (size = id3_size(file));) {
        file = after(file, size);
        if (!has_at(file, 4, "ftyp")) file = skip_zeros(file); // MP4 begins with zeros of its own
    }
    return file;
}

// An APE tag may come last but for an ID3v1 tag.
static Text without_end_tags(Text text) {
    enum { APE_FOOTER_BYTES = 32, APE_HAS_HEADER = 0x80 };
    if (has_at(text, text.size - ID3V1_BYTES, "TAG")) text.size -= ID3V1_BYTES;
    Text footer = after(text, text.size - APE_FOOTER_BYTES);
    if (!has_at(footer, 0, "APETAGEX")) return text;
    size_t header_bytes = byte_at(footer, 23) & APE_HAS_HEADER ? APE_FOOTER_BYTES : 0;
    text.size -= MIN(text.size, little_endian(footer, 12, 4) + header_bytes);
    return text;
}

// ---- WAV: chunks, each of a name, a size, and that many bytes padded to an even number ----

enum { FORM_AT = 8, RIFF_HEADER_BYTES = 12, CHUNK_HEADER_BYTES = 8 };

static uint64_t chunk_size(Text file, uint64_t at) {
    return (has_at(file, 0, "RIFX") ? big_endian : little_endian)(file, at + 4, 4);
}

static uint64_t next_chunk(Text file, uint64_t at) {
    return at + CHUNK_HEADER_BYTES + ROUND_UP(chunk_size(file, at), 2);
}

static bool is_wav(Text file, uint64_t at) {
    return has_at(file, at + FORM_AT, "WAVE");
}

static bool is_chunk(Text file, uint64_t at) {
    for (int i = 0; i < 4; i++) {
        if (byte_at(file, at + i) < ' ' || byte_at(file, at + i) > '~') return false;
    }
    return at + CHUNK_HEADER_BYTES + chunk_size(file, at) <= file.size;
}

bool sound_take_wav(Text *rest, Text *part, Error *error) {
    enum {
        LEAST_PLACEHOLDER = 0x7fff0000, // writers to a pipe state 0, or about 2 or 4 GiB
        SLACK_BYTES = 128,              // some count the header among the samples
        RF64_SIZE_AT = 28,
    };
    Text file = *rest;
    uint64_t at = RIFF_HEADER_BYTES;
    while (at < file.size && !has_at(file, at, "data")) at = next_chunk(file, at);
    uint64_t start = at + CHUNK_HEADER_BYTES;
    if (start > file.size) return error_set(error, ERROR_INVALID, "ends before its sound begins");
    uint64_t size = has_at(file, RIFF_HEADER_BYTES, "ds64") ? little_endian(file, RF64_SIZE_AT, 8)
                                                            : chunk_size(file, at);
    if (size >= LEAST_PLACEHOLDER) size = 0;
    if (start + size > file.size + SLACK_BYTES) return refuse_cut(error);

    size_t end = MIN(start + size, file.size);
    at = end + (size % 2 && !byte_at(file, end));
    while (!is_wav(file, at) && is_chunk(file, at)) at = next_chunk(file, at);
    Text left = sound_skip_tags(without_end_tags(after(file, at)));
    // What is neither chunks nor tags is more samples: the header was written before the end.
    if (!is_wav(left, 0) && left.size > (size ? MOST_JUNK_BYTES : 0)) {
        size_t next = find(file, end + FORM_AT, TEXT("WAVEfmt "));
        return take(rest, next < file.size ? next - FORM_AT : file.size, part);
    }
    *part = text_slice(file, 0, end);
    *rest = after(file, is_wav(left, 0) ? (size_t)(left.data - file.data) : file.size);
    return true;
}

// ---- FLAC, whose checksums FFmpeg reads ----

bool sound_take_flac(Text *rest, Text *part, Error *error) {
    (void)error;
    take(rest, find(*rest, 1, TEXT("fLaC\0\0\0\x22")), part);
    *part = without_end_tags(*part);
    return true;
}

// ---- WebM: nested elements, each of an id, a size and that many bytes ----

// The leading zeros of an id or a size tell how many more bytes it has. Past 8 it is invalid.
static int number_length(Text file, size_t at) {
    return __builtin_clz(byte_at(file, at) << 1 | 1) - 22;
}

bool sound_take_webm(Text *rest, Text *part, Error *error) {
    enum { HEADER = 0x1a45dfa3, SEGMENT = 0x18538067, CLUSTER = 0x1f43b675, BLOCK = 0xa3 };
    Text file = without_end_tags(*rest);
    size_t at = 0;
    while (at < file.size) {
        int id_length = number_length(file, at), size_length = number_length(file, at + id_length);
        uint64_t id = big_endian(file, at, id_length);
        if (at && id == HEADER) return take(rest, at, part);
        // While Chrome records, what it has handed out ends with the id of the next block.
        if (id == BLOCK && at + 1 == file.size) {
            file.size--;
            break;
        }
        if (id_length > 4 || size_length > 8) break; // FFmpeg will say whether that matters
        uint64_t unknown = (1ull << 7 * size_length) - 1;
        uint64_t size = big_endian(file, at + id_length, size_length) & unknown;
        at += id_length + size_length;
        if (size != unknown && at + size > file.size)
            return error_set(error, ERROR_INVALID, "is damaged or cut short");
        if (id != SEGMENT && id != CLUSTER) at += size;
    }
    *part = file;
    *rest = after(*rest, rest->size);
    return true;
}

// ---- MP3: frames, whose headers imply their sizes ----

// 0 unless a whole frame of layer 2 or 3 is there.
static size_t frame_size(Text file, size_t at) {
    enum { MPEG_2_5, RESERVED, MPEG_2, MPEG_1, LAYER_3 = 1, LAYER_2 = 2 };
    static const short KILOBITS[][16] = {
        {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160}, // after MPEG 1
        [LAYER_3] = {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320},
        [LAYER_2] = {0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384}};
    static const int RATES[4] = {44100, 48000, 32000};
    uint32_t header = big_endian(file, at, 4);
    int version = header >> 19 & 3, layer = header >> 17 & 3;
    if (header >> 21 != 0x7ff || version == RESERVED || (layer != LAYER_2 && layer != LAYER_3))
        return 0;
    int rate = RATES[header >> 10 & 3] / (version == MPEG_1 ? 1 : version == MPEG_2 ? 2 : 4);
    int bytes_per_second = 125 * KILOBITS[version == MPEG_1 ? layer : 0][header >> 12 & 15];
    if (!rate || !bytes_per_second) return 0;
    int sample_count = layer == LAYER_3 && version != MPEG_1 ? 576 : 1152;
    size_t size = sample_count * bytes_per_second / rate + (header >> 9 & 1);
    return at + size <= file.size ? size : 0;
}

// Other bytes look like one header now and then, but not like three in a row.
static bool starts_frames(Text file, size_t at) {
    for (int i = 0; i < 3; i++) {
        size_t size = frame_size(file, at);
        if (!size) return false;
        at += size;
    }
    return true;
}

// Takes what comes before the next frames off `*rest`. Tags and their padding are harmless, and so
// are the broken frames that are left where a stream was cut.
static bool skip_gap(Text *rest, bool is_first, Error *error) {
    Text gap = {rest->data, 0};
    while (rest->size && !starts_frames(*rest, 0)) {
        if (id3_size(*rest)) {
            *rest = sound_skip_tags(*rest);
            continue;
        }
        *rest = after(*rest, 1);
        gap.size++;
    }
    size_t most =
        rest->size && !is_first ? 2 * frame_size(*rest, 0) + ID3V1_BYTES : MOST_JUNK_BYTES;
    return gap.size <= most || (!rest->size && !skip_zeros(without_end_tags(gap)).size) ||
           contains(gap, TEXT("APETAGEX")) || contains(gap, TEXT("LYRICSBEGIN")) ||
           refuse_gap(gap.size, error);
}

bool sound_take_mp3(Text *rest, Text *part, Error *error) {
    *rest = skip_zeros(*rest);
    if (!skip_gap(rest, true, error)) return false;
    size_t end = 0;
    for (size_t size; (size = frame_size(*rest, end));) end += size;
    return take(rest, end, part) && skip_gap(rest, false, error);
}

// ---- Ogg: pages, each with a table of the sizes of its segments ----

bool sound_take_ogg(Text *rest, Text *part, Error *error) {
    enum { FLAGS_AT = 5, BEGINS_STREAM = 2, ENDS_STREAM = 4, HEADER_BYTES = 27 };
    size_t at = 0;
    int flags = BEGINS_STREAM;
    while (has_at(*rest, at, "OggS")) {
        int flags_before = flags, segment_count = byte_at(*rest, at + HEADER_BYTES - 1);
        flags = byte_at(*rest, at + FLAGS_AT);
        if (flags & ~flags_before & BEGINS_STREAM) return take(rest, at, part);
        size_t table = at + HEADER_BYTES;
        at = table + segment_count;
        for (int i = 0; i < segment_count; i++) at += byte_at(*rest, table + i);
        if (at > rest->size) return refuse_cut(error);
    }
    // Recorders of live streams never mark the last page.
    take(rest, at, part);
    Text gap;
    take(rest, find(*rest, 0, TEXT("OggS")), &gap);
    bool is_whole = flags & ENDS_STREAM ? !rest->size || byte_at(*rest, FLAGS_AT) & BEGINS_STREAM
                                        : !without_end_tags(gap).size;
    return is_whole || refuse_gap(gap.size, error);
}

// ---- MP4: boxes, each of a size that counts its header, and a name ----

bool sound_take_mp4(Text *rest, Text *part, Error *error) {
    enum { HEADER_BYTES = 8, HAS_LONG_SIZE = 1 };
    bool has_index = false;
    for (size_t at = 0; at < rest->size;) {
        Text box = after(*rest, at);
        if (has_index && has_at(box, 4, "ftyp")) return take(rest, at, part);
        has_index |= has_at(box, 4, "moov");
        uint64_t size = big_endian(box, 0, 4);
        if (size == HAS_LONG_SIZE) size = big_endian(box, HEADER_BYTES, 8);
        if (size > box.size &&
            (has_at(box, 4, "mdat") || has_at(box, 4, "moov") || has_at(box, 4, "moof")))
            return refuse_cut(error);
        at += size < HEADER_BYTES ? box.size : MIN(size, box.size); // 0 stands for all the rest
    }
    return has_index ? take(rest, rest->size, part)
                     : error_set(error, ERROR_INVALID,
                                 "has no index (moov): it is cut short, or was never finished");
}
