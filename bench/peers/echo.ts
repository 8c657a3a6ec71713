import { fileURLToPath } from 'node:url'
import type { Contender } from './contender.js'

const script = fileURLToPath(new URL('../echo-server.js', import.meta.url))

/** Not a peer but a ceiling: it runs no model, and so has no answer to check. */
export const echo: Contender = {
  name: 'echo',
  warmUp: 4,
  install: async () => 'Bare fastify echo',
  prepare: async ({ port }) => ({
    command: [process.execPath, script, String(port)],
    path: '/predictions/m',
  }),
  decode: (_answer, subject) => subject.samples[0]?.expected,
}
