// Every recorded prompt, where `npm test` takes a third of them.
process.env.FUZZ_SCALE ??= '5'

await import('../runtime/generation/greedy.test.js')
