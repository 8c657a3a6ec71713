import { join } from 'node:path'
import { installPeer, pythonPeer } from '../python-peer.js'
import { type Launch, oneWorker, type ServerAdapter, workerPerCore } from '../server-adapter.js'

export const mosec: ServerAdapter = {
  name: 'mosec',
  install: async () => `mosec ${await installPeer('mosec')}`,
  tunings: {
    tiny: { ...workerPerCore, batchSize: 32, delayMs: 1 },
    light: oneWorker,
    compute: workerPerCore,
    resnet: workerPerCore,
    minilm: workerPerCore,
  },
  async prepare(setup) {
    const { bin, source, env } = await pythonPeer('mosec', setup)
    return launchMosec(bin, join(source, 'server.py'), env, setup.port)
  },
}

export function launchMosec(
  bin: string,
  script: string,
  env: Record<string, string>,
  port: number,
): Launch {
  const address = ['--address', '127.0.0.1', '--port', String(port)]
  const flags = [...address, '--timeout', '60000', '--log-level', 'warning']
  return { command: [join(bin, 'python'), script, ...flags], env, path: '/inference' }
}
