import { join } from 'node:path'
import { type Contender, cores, oneWorker, workerPerCore } from '../contender.js'
import { installPeer, pythonPeer } from '../python-peer.js'

export const litserve: Contender = {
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
