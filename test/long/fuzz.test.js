// The fuzzers of `npm test`, five times as long.
process.env.FUZZ_SCALE ??= '5'

await import('../fuzz/file-binary.test.js')
await import('../fuzz/file-server.test.js')
await import('../fuzz/file-text.test.js')
await import('../fuzz/request-bodies.test.js')
await import('../fuzz/request-files.test.js')
await import('../fuzz/request-values.test.js')
