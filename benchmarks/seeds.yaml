# One recipe with two seeds, side by side.
variants: {default: {}}
seeds: [0, 1]
