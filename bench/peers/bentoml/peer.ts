import { join } from 'node:path'
import { installPeer, pythonPeer } from '../python-peer.js'
import { oneWorker, type ServerAdapter, workerPerCore } from '../server-adapter.js'

export const bentoml: ServerAdapter = {
  name: 'bentoml',
  install: async () => `BentoML ${await installPeer('bentoml')}`,
  tunings: {
    tiny: workerPerCore,
    light: oneWorker,
    compute: workerPerCore,
    resnet: workerPerCore,
    minilm: workerPerCore,
  },
  async prepare(setup) {
    const { bin, source, env } = await pythonPeer('bentoml', setup)
    const flags = ['--working-dir', source, '--host', '127.0.0.1', '--port', String(setup.port)]
    return {
      command: [join(bin, 'bentoml'), 'serve', 'service:Inference', ...flags],
      env: { ...env, BENTOML_DO_NOT_TRACK: 'true', BENTOML_HOME: join(setup.folder, 'home') },
      path: '/raw/predict',
    }
  },
}
