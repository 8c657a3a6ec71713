// OpenVINO's model server is in no package registry, so its runtime gets the fastest front end here.
import { readFile } from 'node:fs/promises'
import { delimiter, join } from 'node:path'
import { cached, run, sources } from '../install.js'
import { launchMosec } from '../mosec/peer.js'
import { installPeer, pythonPeer } from '../python-peer.js'
import { type Precision, type ServerAdapter, type Setup, workerPerCore } from '../server-adapter.js'

export function openvino(precision: Precision): ServerAdapter {
  const label = precision === 'float32' ? [] : [precision]
  return {
    name: ['openvino', ...label].join('-'),
    ...(precision !== 'float32' && { reducedPrecision: precision }),
    install: async () =>
      ['OpenVINO', ...label, `(${await installPeer('openvino')}, behind mosec)`].join(' '),
    tunings: { resnet: workerPerCore, minilm: workerPerCore },
    async prepare(setup) {
      const { bin, source, env } = await pythonPeer('openvino', setup, precision)
      const own = {
        PYTHONPATH: [env.PYTHONPATH, join(sources, 'mosec')].join(delimiter),
        PEER_MODEL:
          precision === 'int8' ? await quantize(setup) : join(setup.fixture.folder, 'model.onnx'),
      }
      return launchMosec(bin, join(source, 'worker.py'), { ...env, ...own }, setup.port)
    },
  }
}

async function quantize(setup: Setup): Promise<string> {
  const { folder: model, calibration } = setup.fixture
  if (calibration === undefined) throw new Error('This workload has nothing to calibrate on.')
  const { bin, source, env } = await pythonPeer('openvino', setup)
  const script = join(source, 'quantize.py')
  const recipe = [bin, model, calibration, await readFile(script, 'utf8')]
  const home = await cached('openvino-int8', recipe, async (folder) => {
    await run(join(bin, 'python'), [script, calibration, join(folder, 'model.xml')], folder, env)
  })
  return join(home, 'model.xml')
}
