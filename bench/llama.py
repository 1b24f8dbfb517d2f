"""Times a Llama's training and generation beside Hugging Face's, eager or compiled, in turns.

On a CPU it runs `mini` on characters. On a GPU it runs `small` in bf16, with OpenAI's vocabulary.
Three heads share each key head, as in SmolLM2.
"""

from _language import Subject, benchmark
from _turns import run_benchmark

LLAMA = Subject(
    "llama",
    parameters=114_114_048,
    target=1.2,
    cpu_options=("--recipe", "adamw", "--key-heads", 2, "--clip-norm", 0),
    gpu_options=("--recipe", "adamw", "--key-heads", 4, "--clip-norm", 0),
    compiles=True,
)

if __name__ == "__main__":
    run_benchmark(lambda: benchmark(LLAMA, __doc__))
