// The three servers of the generation benchmark. Each responds as OpenAI's /v1/completions does.
import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { delimiter, join } from 'node:path'
import { cached, pythonEnvironment, run, sources } from '../install.js'
import { serveOn } from '../ortserve.js'
import { freePort } from '../ports.js'
import { cores, type Launch } from '../server-adapter.js'

export const clients = 8

export interface Place {
  /** What export.py has written. */
  readonly models: string
  readonly folder: string
  readonly port: number
}

export interface TextServer {
  readonly name: string
  /** What each request adds, so that no reply ends early and no prompt is remembered. */
  readonly extras: object
  prepare(place: Place): Promise<Launch>
}

const llamaBuild = '9222'
const endToken = 2

export const ortserve: TextServer = {
  name: 'ortserve',
  extras: { logit_bias: { [endToken]: -100 } },
  prepare: async ({ models, port }) =>
    serveOn(port, ['--models', `m=${join(models, 'onnx')}`], '/v1/completions'),
}

export const llamaCpp: TextServer = {
  name: `llama.cpp ${llamaBuild}`,
  extras: { ignore_eos: true, cache_prompt: false },
  async prepare({ models, port }) {
    const wanted = `llama.cpp=${llamaBuild}=cpu_*`
    const home = await cached('llama', [wanted], async (folder) => {
      await run('micromamba', [
        'create',
        '-y',
        '-p',
        join(folder, 'env'),
        '-c',
        'conda-forge',
        wanted,
      ])
    })
    const command = [
      ...[join(home, 'env/bin/llama-server'), '--model', join(models, 'model.gguf')],
      ...['--host', '127.0.0.1', '--port', String(port), '--offline', '--cache-ram', '0'],
      ...['--threads', String(cores), '--parallel', String(clients), '--ctx-size', '4096'],
      ...['--cache-type-k', 'f32', '--cache-type-v', 'f32', '--kv-unified'],
    ]
    return { command, path: '/v1/completions' }
  },
}

export function torchServe(workers: number): TextServer {
  const [threads, batchSize] = [Math.floor(cores / workers), Math.ceil(clients / workers)]
  return {
    name: `TorchServe and transformers: ${workers} x ${threads} threads, batch ${batchSize}`,
    extras: {},
    async prepare({ models, folder, port }) {
      const bin = join(await pythonEnvironment('generation/torchserve'), 'bin')
      const config = [
        await readFile(join(sources, 'torchserve/config.properties'), 'utf8'),
        `inference_address=http://127.0.0.1:${port}`,
        `management_address=http://127.0.0.1:${await freePort()}`,
        `grpc_inference_port=${await freePort()}`,
        `grpc_management_port=${await freePort()}`,
      ]
      const tuning = { minWorkers: workers, maxWorkers: workers, batchSize, maxBatchDelay: 20 }
      await writeFile(join(folder, 'config.properties'), config.join('\n'))
      await writeFile(join(folder, 'model-config.yaml'), JSON.stringify(tuning))
      await mkdir(join(folder, 'store'))
      const archive = [
        ...['--model-name', 'm', '--version', '1.0', '--config-file', 'model-config.yaml'],
        ...[
          '--handler',
          join(sources, 'generation/torchserve/handler.py'),
          '--export-path',
          'store',
        ],
      ]
      await run(join(bin, 'torch-model-archiver'), archive, folder)
      const command = [
        ...[join(bin, 'torchserve'), '--start', '--foreground', '--no-config-snapshots'],
        ...['--model-store', 'store', '--models', 'm.mar', '--ts-config', 'config.properties'],
        ...['--log-config', join(sources, 'torchserve/log4j2.xml')],
      ]
      const env = {
        PATH: `${bin}${delimiter}${process.env.PATH}`,
        MODEL_FOLDER: join(models, 'transformers'),
        OMP_NUM_THREADS: String(threads),
      }
      return { command, env, path: '/predictions/m' }
    },
  }
}
