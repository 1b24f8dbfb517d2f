"""Times GPT-2's training and generation beside Hugging Face's, in turns.

On a CPU it runs `mini` on characters. On a GPU it runs `small` in bf16, with OpenAI's vocabulary.
"""

from _language import Subject, benchmark
from _turns import run_benchmark

GPT2 = Subject("gpt2", parameters=124_439_808, target=1, mark="llm.c's 468,000 tokens/s on an H100")

if __name__ == "__main__":
    run_benchmark(lambda: benchmark(GPT2, __doc__))
