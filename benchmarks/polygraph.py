"""lm-polygraph's side of benchmarks.extraction, for the Python of its own environment.

Reads a job as JSON, and prints the seconds taken and the greedy token ids.
"""

import json
import sys
import time

import torch
from lm_polygraph.stat_calculators import GreedyProbsCalculator, SamplingGenerationCalculator
from lm_polygraph.utils.generation_parameters import GenerationParameters
from lm_polygraph.utils.model import WhiteboxModel
from transformers import AutoModelForCausalLM, AutoTokenizer

job = json.load(sys.stdin)
network = AutoModelForCausalLM.from_pretrained(job["model"], dtype=getattr(torch, job["dtype"]))
tokenizer = AutoTokenizer.from_pretrained(job["model"], padding_side="left")
sampling = GenerationParameters(temperature=0.7, top_p=0.95, top_k=0)
model = WhiteboxModel(
    network.to(job["device"]), tokenizer, job["model"], generation_parameters=sampling
)
greedy = GreedyProbsCalculator(output_attentions=False, output_hidden_states=True)
sampled = SamplingGenerationCalculator(samples_n=5)
greedy({}, job["prompts"][-1:], model, 2)

start_time, tokens = time.perf_counter(), []
for start in range(0, len(job["prompts"]), job["batch"]):
    batch = job["prompts"][start : start + job["batch"]]
    tokens += greedy({}, batch, model, job["tokens"])["greedy_tokens"]
    sampled({}, batch, model, job["tokens"])
print(json.dumps([time.perf_counter() - start_time, tokens]))
