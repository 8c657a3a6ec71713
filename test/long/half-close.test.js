// Over TLS and a Unix socket too, where `npm test` takes only TCP.
process.env.FUZZ_SCALE ??= '5'

await import('../api/half-close.test.js')
