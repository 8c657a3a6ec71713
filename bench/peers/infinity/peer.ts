// Infinity as it ships, with its own tokenizing, batching and pooling.
import { cp, readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { cached, run } from '../install.js'
import { installPeer, pythonPeer } from '../python-peer.js'
import {
  cores,
  oneWorker,
  type Precision,
  type ServerAdapter,
  type Setup,
  type Tuning,
} from '../server-adapter.js'

const dtypes = { float32: 'float32', bf16: 'bfloat16', int8: 'int8' }
// Neither works with this Optimum. The runtime's transformer fusions are slower on a CPU anyway.
const switches = ['--no-bettertransformer', '--onnx-disable-optimize']
const allCores = { ...oneWorker, threads: cores }
const tunings: Record<Precision, Tuning> = {
  float32: { ...allCores, engine: 'optimum', batchSize: 2 },
  bf16: { ...allCores, engine: 'torch', batchSize: 8 },
  int8: { ...allCores, engine: 'optimum', batchSize: 2 },
}

export function infinity(precision: Precision): ServerAdapter {
  const label = precision === 'float32' ? [] : [precision]
  return {
    name: ['infinity', ...label].join('-'),
    ...(precision !== 'float32' && { reducedPrecision: precision }),
    install: async () =>
      ['Infinity', ...label, `(${await installPeer('infinity', 'infinity-emb')})`].join(' '),
    tunings: { minilm: tunings[precision] },
    async prepare(setup) {
      const { engine = 'torch', workers, threads, batchSize } = setup.tuning
      if (
        engine !== 'torch' &&
        precision !== 'float32' &&
        `${engine} ${precision}` !== 'optimum int8'
      )
        throw new Error(`Its ${engine} engine has no ${precision}.`)
      const { bin, env } = await pythonPeer('infinity', setup)
      if (engine === 'optimum')
        await cp(await onnxFolder(setup, precision), setup.folder, { recursive: true })
      const flags = {
        // Its optimum engine finds a local model only in the working folder.
        'model-id': engine === 'optimum' ? '.' : setup.fixture.original,
        'served-model-name': 'm',
        engine,
        device: 'cpu',
        // On a CPU, each id is one more copy of the model, with a thread to run it.
        'device-id': Array.from({ length: workers }, (_, id) => id).join(','),
        dtype: engine === 'torch' ? dtypes[precision] : 'float32',
        'pooling-method': 'mean',
        'batch-size': batchSize,
        host: '127.0.0.1',
        port: setup.port,
        'log-level': 'warning',
      }
      const args = Object.entries(flags).flatMap(([name, value]) => [`--${name}`, String(value)])
      return {
        command: [join(bin, 'infinity_emb'), 'v2', ...args, ...switches],
        env: {
          ...env,
          OMP_NUM_THREADS: String(threads),
          HF_HOME: setup.folder,
          HF_HUB_OFFLINE: '1',
          INFINITY_HOME: setup.folder,
        },
        path: '/embeddings',
      }
    },
    encode: ({ body }) => ({
      headers: { 'content-type': 'application/json' },
      body: Buffer.from(JSON.stringify({ model: 'm', input: [body.toString()] })),
    }),
    decode: (response) => (response as { data: { embedding: number[] }[] }).data[0]?.embedding,
  }
}

async function onnxFolder(setup: Setup, precision: Precision): Promise<string> {
  const { bin, source } = await pythonPeer('infinity', setup)
  const [script, model] = [join(source, 'model.py'), setup.fixture.folder]
  const recipe = [bin, model, await readFile(script, 'utf8')]
  return cached(`infinity-${precision}`, recipe, async (folder) => {
    await run(join(bin, 'python'), [script, model, folder, precision])
  })
}
