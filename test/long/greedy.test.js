// Every export and every recorded prompt, where `npm test` takes some.
process.env.FUZZ_SCALE ??= '5'

await import('../runtime/generation/greedy.test.js')
