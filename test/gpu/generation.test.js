// A generator that names no device takes the GPU, and must write there what it writes on the CPU.
import t from 'tap'
import { generator, serveStore } from '../runtime/generation/support.js'
import { useGpus } from '../support/cli.js'

useGpus()
// Every recorded prompt, where `npm test` takes a third of them.
process.env.FUZZ_SCALE ??= '5'
// First, since tap ends the file if its tests finish while this one's server is starting.
await import('../runtime/generation/greedy.test.js')

t.test('a generator takes the GPU', async (t) => {
  const server = await serveStore(t, generator('llama', 'llama'))
  t.hasStrict(await server.describe('llama'), { deviceType: 'gpu' })
})
