#include "engine/media/ffmpeg/demuxer.h"

#include "base/common.h"

enum {
    INPUT_BUFFER_BYTES = 32 << 10,
    // A few bytes of an MP4 can ask for an index of any size, for each stream. So that size is
    // limited, to eight hours of AAC, and a small file may have only a few streams.
    MOST_ALLOCATION_BYTES = 32 << 20,
    FREE_STREAMS = 6, // video, subtitles and cover art count too
    BYTES_PER_FURTHER_STREAM = 256 << 10,
    MOST_STREAMS = 32,
};

static const Container CONTAINERS[] = {
    {"wav", "a WAV file", sound_take_wav},
    // A piece that was copied out of a FLAC file still states the length of the whole.
    {"flac", "a FLAC file", sound_take_flac},
    {"mp3", "an MP3 file", sound_take_mp3, .slack_seconds = 0.5},
    {"ogg", "an Ogg file", sound_take_ogg},
    {"mov", "an MP4 file", sound_take_mp4},
    {"matroska", "a WebM file", sound_take_webm},
};

static const char CODECS[] =
    "pcm_u8 pcm_s8 pcm_s16le pcm_s16be pcm_s24le pcm_s24be pcm_s32le pcm_s32be pcm_s64le pcm_f32le "
    "pcm_f32be pcm_f64le pcm_f64be pcm_mulaw pcm_alaw adpcm_ms adpcm_ima_wav gsm_ms "
    "flac mp2 mp3 vorbis opus aac alac";

bool codec_is_listed(enum AVCodecID codec, Error *error) {
    const char *name = codec ? avcodec_get_name(codec) : "an unknown codec";
    return text_is_listed(text_of(name), CODECS, ' ') ||
           error_set(error, ERROR_INVALID,
                     "holds sound in %s, and not in PCM, FLAC, MP3, Vorbis, Opus, AAC or ALAC",
                     name);
}

// Demuxers skip what is damaged, and tell only the log. So that is watched while one reads.
static _Thread_local struct {
    const AVFormatContext *format;
    char complaint[128];
} watched;

static void hear_log(void *source, int level, const char *format, va_list arguments) {
    if (level > AV_LOG_ERROR || !source || source != watched.format || *watched.complaint) return;
    vsnprintf(watched.complaint, sizeof watched.complaint, format, arguments);
    for (char *at = watched.complaint; *at; at++) {
        if (*at < ' ' || *at > '~') *at = '\0';
    }
}

void demuxer_start(void) {
    av_log_set_callback(hear_log);
    av_max_alloc(MOST_ALLOCATION_BYTES);
}

static int read_input(void *context, uint8_t *bytes, int most) {
    Demuxer *demuxer = context;
    if (demuxer->position >= demuxer->part.size) return AVERROR_EOF;
    size_t count = MIN((size_t)most, demuxer->part.size - demuxer->position);
    memcpy(bytes, demuxer->part.data + demuxer->position, count);
    demuxer->position += count;
    return (int)count;
}

static int64_t seek_input(void *context, int64_t offset, int whence) {
    Demuxer *demuxer = context;
    if (whence == AVSEEK_SIZE) return (int64_t)demuxer->part.size;
    if (whence != SEEK_SET || offset < 0) return AVERROR(EINVAL);
    demuxer->position = offset;
    return offset;
}

static bool open_input(Demuxer *demuxer, Text part, Error *error) {
    *demuxer = (Demuxer){part};
    uint8_t *buffer = av_malloc(INPUT_BUFFER_BYTES);
    if (buffer)
        demuxer->input = avio_alloc_context(buffer, INPUT_BUFFER_BYTES, false, demuxer, read_input,
                                            NULL, seek_input);
    if (!demuxer->input) av_free(buffer);
    return demuxer->input || error_memory(error);
}

const Container *demuxer_identify(Text file, Error *error) {
    Demuxer demuxer;
    if (!open_input(&demuxer, file, error)) return NULL;
    __typeof__(av_find_input_format("")) format = NULL; // it is const from FFmpeg 5 on
    int score = av_probe_input_buffer2(demuxer.input, &format, "", NULL, 0, 0);
    demuxer_close(&demuxer);
    for (size_t i = 0; i < COUNT_OF(CONTAINERS); i++) {
        if (format && format == av_find_input_format(CONTAINERS[i].demuxer_name))
            return &CONTAINERS[i];
    }
    error_set(error, ERROR_INVALID, "is %s, and not wav, flac, mp3, ogg, opus, m4a or webm",
              format && score > AVPROBE_SCORE_RETRY ? format->name : "of an unknown format");
    return NULL;
}

static int refuse_to_open(AVFormatContext *format, AVIOContext **input, const char *url, int flags,
                          AVDictionary **options) {
    (void)format, (void)input, (void)url, (void)flags, (void)options;
    return AVERROR(EPERM);
}

// Of the tracks in a listed codec, the one that players take: the default, or else the first.
static bool choose_track(Demuxer *demuxer, Error *error) {
    Error problem = {ERROR_INVALID, "has no sound track"};
    AVStream *chosen = NULL;
    for (unsigned i = 0; i < demuxer->format->nb_streams; i++) {
        AVStream *stream = demuxer->format->streams[i];
        stream->discard = AVDISCARD_ALL;
        if (stream->codecpar->codec_type == AVMEDIA_TYPE_AUDIO &&
            codec_is_listed(stream->codecpar->codec_id, &problem) &&
            (!chosen || stream->disposition & ~chosen->disposition & AV_DISPOSITION_DEFAULT))
            chosen = stream;
    }
    if (chosen)
        chosen->discard = AVDISCARD_DEFAULT;
    else
        *error = problem;
    demuxer->track = chosen;
    return chosen;
}

static void watch(const AVFormatContext *format) {
    watched.format = format;
    *watched.complaint = '\0';
}

static bool refuse(const char *what, int status, Error *error) {
    return error_set(error, ERROR_INVALID, "%s (%s)", what,
                     *watched.complaint ? watched.complaint : av_err2str(status));
}

// avformat_find_stream_info() is not called, since it would decode video.
bool demuxer_open(Demuxer *demuxer, const Container *container, Text part, Error *error) {
    if (!open_input(demuxer, part, error)) return false;
    AVDictionary *options = NULL;
    if (av_dict_set(&options, "ignore_length", "1", 0) < 0 || // of a WAV file: the part tells it
        !(demuxer->format = avformat_alloc_context())) {
        av_dict_free(&options);
        return error_memory(error);
    }
    demuxer->format->pb = demuxer->input;
    demuxer->format->io_open = refuse_to_open;
    demuxer->format->max_streams =
        (int)MIN(FREE_STREAMS + part.size / BYTES_PER_FURTHER_STREAM, MOST_STREAMS);
    watch(demuxer->format);
    int status = avformat_open_input(&demuxer->format, "",
                                     av_find_input_format(container->demuxer_name), &options);
    av_dict_free(&options);
    if (strstr(watched.complaint, "max_streams"))
        return error_set(error, ERROR_INVALID, "has too many streams");
    return status < 0 ? refuse("has a header that cannot be read", status, error)
                      : choose_track(demuxer, error);
}

// Samples that were written to a pipe may stop in the middle of one.
static void drop_broken_sample(AVPacket *packet, const AVCodecParameters *codec) {
    bool is_pcm = av_get_exact_bits_per_sample(codec->codec_id) >= 8;
    if (is_pcm && codec->block_align > 0 && packet->flags & AV_PKT_FLAG_CORRUPT)
        av_shrink_packet(packet, packet->size - packet->size % codec->block_align);
}

// FFmpeg keeps an index of all streams' packets for as long as the file is open. A real packet has
// at least one byte, so this bounds that memory by the file's size. A fragmented MP4's index may
// grow while it is read.
static bool check_index(const Demuxer *demuxer, Error *error) {
    size_t count = 0;
    for (unsigned i = 0; i < demuxer->format->nb_streams; i++) {
#if LIBAVFORMAT_VERSION_MAJOR >= 59
        count += avformat_index_get_entries_count(demuxer->format->streams[i]);
#else
        count += demuxer->format->streams[i]->nb_index_entries;
#endif
    }
    return count <= demuxer->part.size ||
           error_set(error, ERROR_INVALID, "is damaged: it lists more packets than it has bytes");
}

bool demuxer_read(Demuxer *demuxer, AVPacket *packet, Error *error) {
    watch(demuxer->format);
    int status;
    do {
        av_packet_unref(packet);
        status = av_read_frame(demuxer->format, packet);
        drop_broken_sample(packet, demuxer->track->codecpar);
    } while (status >= 0 && (packet->stream_index != demuxer->track->index || !packet->size));
    return (status < 0 && status != AVERROR_EOF) || *watched.complaint
               ? refuse("is damaged or cut short", status, error)
               : check_index(demuxer, error);
}

void demuxer_close(Demuxer *demuxer) {
    avformat_close_input(&demuxer->format);
    if (demuxer->input) av_free(demuxer->input->buffer);
    avio_context_free(&demuxer->input);
    *demuxer = (Demuxer){0};
}
