"""A custom job: DPO as a team's own script might do it, with a plain tokenizer.

TRL 0.24 takes a qwen3_5 model for a vision model, so this fails on it. The model's twin shows that in seconds.
"""

import importlib
import json
import os
import tempfile

import torch
import transformers
import trl
from datasets import Dataset
from peft import LoraConfig

# Without Unsloth, TRL 0.24 on transformers 5 needs these flags unwrapped, and `warnings_issued` below.
flags = importlib.import_module("trl.import_utils")
for name, value in list(vars(flags).items()):
    if name.endswith("_available") and isinstance(value, tuple):
        setattr(flags, name, value[0])

source = os.environ["IMAGEKIT_MODEL"]
sees = hasattr(transformers.AutoConfig.from_pretrained(source), "vision_config")
loader = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
model = loader.from_pretrained(source)
model.warnings_issued = {}
gpu = torch.cuda.is_available()

trainer = trl.DPOTrainer(
    model,
    args=trl.DPOConfig(tempfile.mkdtemp(), max_steps=2, use_cpu=not gpu, bf16=gpu, save_strategy="no", report_to=[]),
    train_dataset=Dataset.from_list([{"prompt": "Two and two make", "chosen": " four.", "rejected": " five."}] * 8),
    processing_class=transformers.AutoTokenizer.from_pretrained(source),
    peft_config=LoraConfig(target_modules=["q_proj", "v_proj"]),
)
loss = trainer.train().training_loss
with open(os.environ["IMAGEKIT_METRICS"], "a") as metrics:
    print(json.dumps({"loss": loss}), file=metrics)
