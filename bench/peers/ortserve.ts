// ortserve with its defaults: metrics on, and a log line per request, written to a file.
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { writeWorkflow } from '../workflows.js'
import { type Fixture, workflowDag, workflowNodes } from './fixtures.js'
import { sources } from './install.js'
import type { Launch, ServerAdapter } from './server-adapter.js'

const cli = fileURLToPath(new URL('../../server/cli/main.js', import.meta.url))
const handlers: Readonly<Record<string, string>> = {
  tensor: 'tensor',
  image: 'image_classifier',
  text: 'text_embedding',
}

export const ortserve: ServerAdapter = {
  name: 'ortserve',
  warmUp: 4,
  install: async () => `ortserve ${await readVersion()}`,
  async prepare(setup) {
    const { fixture, folder } = setup
    if (fixture.kind !== 'workflow')
      return serveOn(setup.port, modelFlags(fixture), '/predictions/m')
    const nodes = workflowNodes.map((node) => `export const ${node} = ({ body }) => body`)
    await writeWorkflow(folder, 'chain', workflowDag, nodes.join('\n'))
    return serveOn(setup.port, ['--set', 'load_workflows=chain'], '/wfpredict/chain')
  },
}

export const int8Ortserve: ServerAdapter = {
  ...ortserve,
  name: 'ortserve-int8',
  reducedPrecision: 'int8',
  install: async () => `ortserve int8 (${await readVersion()})`,
  async prepare({ fixture, port }) {
    const { kind, calibration } = fixture
    // A text model brings its own samples.
    const samples = kind === 'image' && calibration ? ['--samples', calibration] : []
    const flags = [...modelFlags(fixture), '--precision', 'int8', ...samples]
    return serveOn(port, flags, '/predictions/m')
  },
}

function modelFlags({ kind, folder, original }: Fixture): string[] {
  return ['--models', `m=${original ?? folder}`, '--handler', handlers[kind] ?? kind]
}

async function readVersion(): Promise<string> {
  return JSON.parse(await readFile(join(sources, '../../package.json'), 'utf8')).version
}

export const crowdSize = 100

/** The same, with idle copies of the model beside the one that is called. */
export const crowdedOrtserve: ServerAdapter = {
  ...ortserve,
  name: 'ortserve-100',
  install: async () => `ortserve, ${crowdSize} models`,
  async prepare(setup) {
    const names = Array.from({ length: crowdSize }, (_, i) => `m${i || ''}`)
    const models = names.map((name) => `${name}=${setup.fixture.folder}`)
    const register = async (): Promise<void> => {
      const response = await fetch(`http://127.0.0.1:${setup.port}/ping`)
      if (!response.ok) throw new Error(await response.text())
    }
    return { ...serveOn(setup.port, ['--models', ...models], '/predictions/m'), register }
  },
}

export function serveOn(port: number, args: readonly string[], path: string): Launch {
  const settings = [
    `inference_address=http://127.0.0.1:${port}`,
    ...['management', 'metrics'].map((api) => `${api}_address=http://127.0.0.1:0`),
    ...['inference', 'management'].map((api) => `grpc_${api}_port=0`),
    // The peers run on the CPU.
    'number_of_gpu=0',
  ].flatMap((setting) => ['--set', setting])
  return { command: [process.execPath, cli, 'serve', ...args, '--dt', ...settings], path }
}
