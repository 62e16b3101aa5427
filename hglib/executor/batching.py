"""Which prompts share a new shard. A shard is one batch."""

from collections.abc import Callable, Sequence

from hglib.config.generation import CPU_BATCH_SIZE
from hglib.executor.manifest import GenerationSpec
from hglib.executor.passes import get_backend
from hglib.executor.reuse import RequestedResponse, ReuseById

TOKENS_PER_PROMPT, RESPONSES_PER_PROMPT = 1024, 8  # above these, a shard holds fewer prompts
MAX_GPU_PROMPTS = 256  # a shard is also what an interruption loses, and what a worker takes

BatchSizer = Callable[[int], int]  # from the longest text's token count to a prompt count


def make_batch_sizer(spec: GenerationSpec, reuse: ReuseById, may_load_model: bool) -> BatchSizer:
    settings = spec.pinned_settings
    entries = (entry for entries in reuse.values() for entry in entries)
    needs_model = any(not entry or entry.action == "replay" for entry in entries)
    uses_gpu = spec.model["device"].startswith(("cuda", "all"))
    if settings.batch_size or not (uses_gpu and may_load_model and needs_model):
        size = settings.batch_size or CPU_BATCH_SIZE
        return lambda token_count: min(size, size * TOKENS_PER_PROMPT // token_count)
    response_count, new_tokens = 1 + settings.samples, settings.max_new_tokens
    if spec.replayed:
        response_count, new_tokens = (
            min(max(map(len, reuse.values()), default=1), RESPONSES_PER_PROMPT),
            0,
        )
    get_capacity = get_backend(settings).estimate_capacity(settings, response_count, new_tokens)
    return lambda token_count: min(MAX_GPU_PROMPTS, get_capacity(token_count))


def build_batches(
    requested: Sequence[RequestedResponse], reuse: ReuseById, get_batch_size: BatchSizer
) -> list[list[str]]:
    """Return the ids in each new shard. Those of one old shard stay adjacent, so few are read."""

    def get_sort_key(response: RequestedResponse) -> tuple[int, int]:
        # The longest prompts run first, so that a lack of memory shows at once.
        first = reuse[response.request.id][0]
        return first.shard_number if first else -1, -response.token_count

    batches: list[list[str]] = []
    used_slots, max_token_count = 0, 0
    for response in sorted((r for r in requested if r.sample == 0), key=get_sort_key):
        max_token_count = max(max_token_count, response.token_count)
        if not batches or used_slots >= get_batch_size(max_token_count):
            batches.append([])
            used_slots, max_token_count = 0, response.token_count
        batches[-1].append(response.request.id)
        used_slots += 1 + len(response.request.supplied) // RESPONSES_PER_PROMPT
    return batches
