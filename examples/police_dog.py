"""The second paper's example: which words make the police dog an instigator?"""

import rich

import srl_interp as si

SENTENCE = "The police dog tirelessly followed the ruthless criminal using his scent."

for name, argument in {"dog": "The police dog", "criminal": "the ruthless criminal"}.items():
    result = si.explain("gpt2", SENTENCE, predicate="followed", argument=argument, property="instigation")
    print(result, end="\n\n")
    rich.print(result.coloured())
    result.export(f"out/police-dog/{name}.html")
