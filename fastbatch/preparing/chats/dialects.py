"""What other tools and data sets call the parts of a chat."""

# Fields of a record, beside its messages.
SYSTEM_FIELDS = ("system", "system_prompt", "system_message")
TOOL_FIELDS = ("tools", "functions")
# Other names of roles: ShareGPT's, and OpenAI's older one.
ROLE_NAMES = {"human": "user", "gpt": "assistant", "observation": "tool", "function": "tool"}
# Keys of a message that say whether to train on it, each with the value that means yes.
TRAINING_FLAGS = {
    "weight": 1,
    "train": 1,
    "training": 1,
    "trainable": 1,
    "learn": 1,
    "loss": 1,
    "loss_mask": 1,
    "loss_scale": 1,
    "loss_weight": 1,
    "step_loss_mask": 1,
    "masked": 0,
}
# Keys of a message that choose the characters to train on.
TRAINING_RANGES = ("train_detail", "training_detail")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# The types of a content's part that is text, and the keys that may hold that text.
TEXT_TYPES = ("text", "input_text", "output_text")
TEXT_KEYS = ("text", "value", "content")
