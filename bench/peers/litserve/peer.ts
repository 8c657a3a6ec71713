import { join } from 'node:path'
import { installPeer, pythonPeer } from '../python-peer.js'
import { cores, oneWorker, type ServerAdapter, workerPerCore } from '../server-adapter.js'

export const litserve: ServerAdapter = {
  name: 'litserve',
  install: async () => `LitServe ${await installPeer('litserve')}`,
  tunings: {
    tiny: { ...oneWorker, batchSize: 32, delayMs: 1, frontEnds: cores },
    light: oneWorker,
    compute: workerPerCore,
    resnet: workerPerCore,
    minilm: workerPerCore,
  },
  async prepare(setup) {
    const { bin, source, env } = await pythonPeer('litserve', setup)
    return { command: [join(bin, 'python'), join(source, 'server.py')], env, path: '/predict' }
  },
}
