"""Draft heads change no answer, and the engine drafts with them what their references would."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers
from support import draft_requests, pictures
from support.accuracy import HalfCache
from support.adapters import write_adapter
from support.draft_heads import HEADS, common, eagle3, mtp, write_ggufs, write_pair
from support.draft_requests import GREEDY
from support.fleet import COMPLETIONS
from support.gguf_forms import folder_tensors
from support.seeing_models import write_seeing_folder
from support.server import Server, failure_of
from support.tiny_models import IM_END, IM_START

PROMPTS = draft_requests.PROMPTS[:5]  # those that fit the context
ANSWER_TOKENS, DRAFT_TOKENS, PAGE_TOKENS = 40, 3, 16
FORCED = "--spec-draft-n-force", DRAFT_TOKENS, "--spec-draft-n-max", DRAFT_TOKENS
SMALL = "-c", 128, "-t", 1
# One of each kind, and a recurrent model. The others are for the full tier.
USUAL = "qwen3.5", "glm4.7-flash", "assistant-small", "eagle3"
NAMES = [
    pytest.param(name, marks=[] if name in USUAL else pytest.mark.tier("full"))
    for name in HEADS
    if name not in ("eagle3.1", "eagle3-speculators")  # which cannot be made to agree
]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return functools.cache(lambda name: write_pair(tmp_path_factory.mktemp(name), name, True))


complete = functools.partial(draft_requests.complete, max_tokens=ANSWER_TOKENS)
answers = functools.partial(draft_requests.answers, prompts=PROMPTS, max_tokens=ANSWER_TOKENS)


def tokens_of(reply):
    def token_of(text):
        if text.startswith("bytes:"):
            return int(text[-2:], 16)
        return {"ab": 256, "<|im_start|>": IM_START, "<|im_end|>": IM_END}.get(text) or ord(text)

    return tuple(map(token_of, reply["choices"][0]["logprobs"]["tokens"]))


def counts_of(reply):
    return reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]


def assert_drafts_hold_and_fail(server):
    metrics = server.wait_until_idle()
    drafted, kept = (metrics[f"pagoda_{kind}drafted_tokens_total"] for kind in ("", "kept_"))
    assert 0.1 * drafted < kept < 0.9 * drafted


@pytest.mark.memory
@pytest.mark.parametrize("name", NAMES)
def test_head_changes_no_answer(build, pairs, name):
    """Alone; and in a crowd with short steps and too few pages, also after a hit and a sleep."""
    pair = write_ggufs(pairs(name), name)
    with Server(build, "-m", pair.model, *SMALL, "--no-speculation") as server:
        expected = answers(server)
    flags = *pair.flags(), *SMALL, *FORCED
    with Server(build, *flags, "-np", 1) as server:
        assert server.json("/props")["plan"]["drafter"] == HEADS[name].kind
        assert answers(server) == expected
        assert_drafts_hold_and_fail(server)
        pool_bytes = server.json("/status")["slots"][0]["plan"]["pool_bytes"]
    tight = "-b", 19, "--kv-memory", 2 * pool_bytes, "--kv-host-memory", "64M"
    with Server(build, *flags, *tight) as server, ThreadPoolExecutor(len(PROMPTS)) as pool:
        assert answers(server, pool.map) == expected
        assert answers(server, pool.map) == expected
        server.json("/sleep?level=2", {})
        assert answers(server, pool.map) == expected
        assert_drafts_hold_and_fail(server)


def simulate(reference, prompt, answer, plain_count):
    """How many tokens a greedy request drafts after its first `plain_count`, and how many hold."""

    def choose(_, logits):
        guesses.append(int(logits.argmax()))
        return guesses[-1]

    is_recurrent = "linear_attention" in getattr(reference.model.config, "layer_types", ())
    tokens, known_count = prompt + answer, len(prompt) + plain_count
    drafted_count = kept_count = 0
    while known_count < len(tokens):
        count, guesses = min(DRAFT_TOKENS, len(tokens) - known_count - 1), []
        if is_recurrent:  # its drafts end with their page
            count = min(count, -known_count % PAGE_TOKENS)
        if count:
            reference.draft(tokens[:known_count], count, choose)
        if IM_END in guesses:
            del guesses[guesses.index(IM_END) + 1 :]
        hits = [guess == tokens[known_count + i] for i, guess in enumerate(guesses)]
        held_count = [*hits, False].index(False)
        drafted_count, kept_count = drafted_count + len(guesses), kept_count + held_count
        known_count += held_count + 1
    return drafted_count, kept_count


@pytest.mark.parametrize("name", NAMES)
def test_engine_drafts_what_the_reference_would(build, pairs, name):
    """The reference device, like a GPU, has two batches under way. Prompts come in several steps,
    and then from the cache."""
    pair = pairs(name)
    reference = HEADS[name].reference(*pair)
    reference.cache_kind = HalfCache
    if name.startswith("assistant"):  # pagoda computes all logits
        reference.head.config.use_ordered_embeddings, reference.head.masked_embedding = False, None

    @functools.cache
    def expect(index, answer, plain_count):
        return simulate(reference, PROMPTS[index], [*answer], plain_count)

    for device in "cpu", "reference":
        with Server(build, *pair.flags(), *SMALL, *FORCED, "-b", 24, "--device", device) as server:
            replies = [complete(server, prompt, GREEDY) for prompt in PROMPTS[:3]]
            server.json("/sleep?level=1", {})
            again = [complete(server, prompt, GREEDY) for prompt in PROMPTS[:3]]
        # There, the step after the prompt is under way before an assistant can guess.
        plain_count = 2 if device == "reference" and name.startswith("assistant") else 1
        expected = [expect(i, tokens_of(reply), plain_count) for i, reply in enumerate(replies)]
        assert again[0]["usage"]["prompt_tokens_details"]["cached_tokens"] == 64
        assert [*map(counts_of, replies)] == [*map(counts_of, again)] == expected
    drafted_count, kept_count = map(sum, zip(*expected, strict=True))
    assert 0.1 * drafted_count < kept_count < 0.9 * drafted_count


@pytest.mark.parametrize("name", ["glm4.7-flash", "assistant-small", "eagle3"])
def test_head_drafts_the_same_behind_other_streams(build, pairs, name):
    """Its features are then not in the first rows of a step."""
    others = {"prompt": PROMPTS[4], "n": 3, "max_tokens": 600, "ignore_eos": True, "stream": True}
    flags = *pairs(name).flags(), "-c", 640, "-t", 1, "--no-prefix-cache", *FORCED
    with Server(build, *flags) as server:
        for prompt in PROMPTS[:3]:
            alone = counts_of(complete(server, prompt, GREEDY))
            with server.send(COMPLETIONS, others) as connection:
                # A step with rows of their prompt would have no draft, which moves all later ones.
                events = connection.makefile("rb")
                for index in range(others["n"]):
                    assert any(b'"index":%d' % index in line for line in events)
                events.close()
                assert counts_of(complete(server, prompt, GREEDY)) == alone
            server.wait_until_idle()


@pytest.mark.parametrize("name", ["glm4.7-flash", "assistant-small", "eagle3"])
def test_head_draws_with_the_samplers_numbers(build, pairs, name):
    """At this temperature, draws with numbers of their own would seldom agree."""
    flags = "--spec-draft-n-force", 1, "--spec-draft-n-max", 1
    with Server(build, *pairs(name).flags(), *SMALL, *flags) as server:
        hot = {"temperature": 3, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 100}
        drafted_count, kept_count = counts_of(complete(server, PROMPTS[1], hot))
    assert kept_count > 0.1 * drafted_count


@pytest.mark.parametrize("name", ["glm4.5", "eagle3"])
def test_head_changes_no_answer_of_an_adapter(build, pairs, tmp_path, name):
    pair, adapter = pairs(name), tmp_path / "adapter"
    model = transformers.AutoModelForCausalLM.from_pretrained(pair.model)
    write_adapter(adapter, model, targets=["q_proj", "v_proj", "o_proj"])

    def ask(server):
        return [complete(server, PROMPTS[0], fields)["choices"] for fields in ({}, {"model": "a"})]

    flags = *SMALL, f"--lora=a={adapter}"
    with Server(build, "-m", pair.model, *flags, "--no-speculation") as server:
        plain, adapted = ask(server)
    with Server(build, *pair.flags(), *flags, *FORCED) as server:
        assert ask(server) == [plain, adapted] and plain != adapted
        assert_drafts_hold_and_fail(server)


def add_mtp(model, root):
    """From a text model of the same sizes."""
    tensors = folder_tensors(write_pair(root, "qwen3.5").model)
    own = {name: tensor for name, tensor in tensors.items() if mtp.is_mtp(name, 4)}
    common.save_tensors(model, folder_tensors(model) | own)
    return []


def add_eagle3(model, root):
    config = transformers.AutoConfig.from_pretrained(model).text_config
    head = eagle3.Eagle3(config, {eagle3.TAPS_KEY: [0, 1, 2], "vocab_size": config.vocab_size})
    return ["-md", head.write_head(root / "head")]


def add_assistant(model, root):
    config = transformers.AutoConfig.from_pretrained(model).text_config
    head = HEADS["assistant-small"]._replace(config=config, has_centroids=False)
    return ["-md", head.write_head(root / "head", config.vocab_size)]


@pytest.mark.parametrize(
    ("name", "add_head"),
    [("qwen3.5", add_mtp), ("qwen3-vl", add_eagle3), ("gemma4-large", add_assistant)],
)
def test_head_changes_no_answer_about_a_picture(build, tmp_path, name, add_head):
    model = write_seeing_folder(tmp_path / "seeing", name)
    drafter = add_head(model, tmp_path)
    body = pictures.asking(pictures.showing("What is ", pictures.noise(0), "?"), max_tokens=12)
    with Server(build, "-m", model, "--no-speculation") as server:
        expected = server.json(pictures.CHAT, body)["choices"]
    with Server(build, "-m", model, *drafter, *FORCED) as server:
        assert server.json("/props")["plan"]["drafter"] != "4-bit copy"
        reply = server.json(pictures.CHAT, body)
    assert reply["choices"] == expected and counts_of(reply)[0] > 0


@pytest.mark.parametrize("name", ["assistant-small", "eagle3"])
def test_head_is_refused_as_a_model(build, pairs, name):
    message = failure_of(build, "-m", pairs(name).drafter)
    assert "it is a draft head" in message and "-md" in message


def plan_of(build, *flags, **variables):
    with Server(build, *flags, *SMALL, "-np", 1, **variables) as server:
        return server.json("/props")["plan"], server.log


def needed_bytes(plan):
    return plan["weight_bytes"] + plan["batch_bytes"] + plan["pool_bytes"]


def test_head_that_was_only_found_does_not_keep_its_model_from_fitting(build, pairs):
    flags = pairs("glm4.7-flash").flags()
    whole, _ = plan_of(build, *flags)
    short = *flags, "--models-memory", needed_bytes(whole) - whole["drafter_bytes"] // 2
    plan, log = plan_of(build, *short)
    assert "drafter" not in plan and log.count("leaves no room for its MTP head") == 1
    assert "does not fit" in failure_of(build, *short, *SMALL, "--spec-type", "draft-mtp")


def test_head_that_was_only_found_pushes_no_layer_off_a_card(build, pairs, emulator):
    flags = pairs("glm4.7-flash").flags()
    whole, _ = plan_of(build, *flags, **emulator)
    short = *flags, "--gpu-memory", needed_bytes(whole) - whole["drafter_bytes"] // 2
    plan, _ = plan_of(build, *short, **emulator)
    assert (plan["device"], plan.get("drafter")) == ("cuda:0", None)
    plan, _ = plan_of(build, *short, "--spec-type", "draft-mtp", **emulator)
    assert plan["drafter"] == "MTP" and plan["device"].startswith("cpu")
