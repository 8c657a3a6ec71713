"""Texts that tokenizers tend to disagree on, and some ordinary ones."""

import pydoc_data.topics

# Real prose, far beyond any model's limit: a page of Python's own manual.
LONG_PROSE = pydoc_data.topics.topics["execmodel"]

TEXTS = [
    "The film was a delight from its first scene to its last.",
    "Dull, overlong and badly acted. I want my evening back!",
    "It's fine, I suppose; neither good nor bad.",
    "How do I reset my password?",
    "yes",
    "",
    " \t\n ",
    "Crème brûlée at the café in São Paulo, naïve Ångström, Straße, İstanbul",
    "Cafe\u0301 with a combining accent, a \ufb01 ligature and \uff26\uff35\uff2c\uff2c width",
    "ΟΔΥΣΣΕΑΣ και η Οδύσσεια",
    "Съешь же ещё этих мягких французских булок",
    "今天的天气很好。東京タワーへ行きました。𠮷野家 a𠮷b",
    "오늘 날씨가 정말 좋네요",
    "مرحبا بالعالم שלום עולם नमस्ते दुनिया สวัสดีชาวโลก",
    "Loved it 😍🎉 👨\u200d👩\u200d👧 🇳🇴 ❤\ufe0f 10/10",
    "nul\x00 bell\x07 escape\x1b[0m zero\u200bwidth soft\xadhyphen no\xa0break \ufffd \x85end",
    "line one\r\nline two\u2028line three",
    "Literal [CLS] and [SEP] and [MASK] and [PAD] tokens",
    "const total = items.map((x) => x.price * 1.2); // https://example.org/a?b=c&d=€5",
    "x" * 300 + " follows a word that is too long",
    LONG_PROSE[:900],
    LONG_PROSE,
    "天气很好" * 400,
    " " * 5000 + "late words",
]
