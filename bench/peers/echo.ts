import { fileURLToPath } from 'node:url'
import type { ServerAdapter } from './server-adapter.js'

const script = fileURLToPath(new URL('../echo-server.js', import.meta.url))

/** Not a peer but a ceiling: it runs no model, and so has no response to check. */
export const echo: ServerAdapter = {
  name: 'echo',
  warmUp: 4,
  install: async () => 'Bare fastify echo',
  prepare: async ({ port }) => ({
    command: [process.execPath, script, String(port)],
    path: '/predictions/m',
  }),
  decode: (_response, fixture) => fixture.samples[0]?.expected,
}
