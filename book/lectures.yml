# Each deck of slides, and the chapters that it shows. `chapter: [Section, …]` shows a part.
week-1-first: [01-classification, 02-fgsm]
week-1-second: [03-targeted, 04-iterative]
week-2-first: [07-black-box]
week-2-second: [09-adversarial-training, 10-training-that-holds]
week-3-first: [11-false-defences]
week-3-second: [12-certificates, 13-audit-your-model]
one-lecture:
  - index: ["Adversarial Examples, Step by Step"]
  - 02-fgsm: [The budget, Why the sign, "Is it just noise?"]
  - 04-iterative: [The path inside the box, Try it]
  - playground
  - 09-adversarial-training: [Training against the attack, The honest table]
