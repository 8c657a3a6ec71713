import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { workflowDag } from '../fixtures.js'
import { run } from '../install.js'
import { freePort } from '../ports.js'
import { installPeer, pythonPeer } from '../python-peer.js'
import { oneWorker, type ServerAdapter, type Setup, workerPerCore } from '../server-adapter.js'

export const torchserve: ServerAdapter = {
  name: 'torchserve',
  warmUp: 4,
  async install() {
    await run('java', ['-version']).catch(() => {
      throw new Error('It needs Java 17 or later.')
    })
    return `TorchServe ${await installPeer('torchserve')}`
  },
  tunings: {
    tiny: { ...workerPerCore, batchSize: 32, delayMs: 1 },
    light: oneWorker,
    compute: workerPerCore,
    resnet: workerPerCore,
    minilm: workerPerCore,
    // TorchServe gives each function one worker and no batching, whatever the spec says.
    workflow: oneWorker,
  },
  async prepare(setup) {
    const { bin, source, env } = await pythonPeer('torchserve', setup)
    const management = `http://127.0.0.1:${await freePort()}`
    const config = [
      await readFile(join(source, 'config.properties'), 'utf8'),
      `inference_address=http://127.0.0.1:${setup.port}`,
      `management_address=${management}`,
      `grpc_inference_port=${await freePort()}`,
      `grpc_management_port=${await freePort()}`,
    ]
    await writeFile(join(setup.folder, 'config.properties'), config.join('\n'))
    await mkdir(join(setup.folder, 'store'))
    const command = [
      ...[join(bin, 'torchserve'), '--start', '--foreground', '--no-config-snapshots'],
      ...['--model-store', 'store', '--ts-config', 'config.properties'],
      ...['--log-config', join(source, 'log4j2.xml')],
    ]
    if (setup.fixture.kind !== 'workflow') {
      await archiveModel(setup, bin, source)
      return { command: [...command, '--models', 'm.mar'], env, path: '/predictions/m' }
    }
    await archiveWorkflow(setup, bin, source)
    const register = async (): Promise<void> => {
      const response = await fetch(`${management}/workflows?url=chain.war`, { method: 'POST' })
      if (!response.ok) throw new Error(await response.text())
    }
    return { command, env, path: '/wfpredict/chain', register }
  },
}

async function archiveModel({ folder, tuning }: Setup, bin: string, source: string): Promise<void> {
  const config = {
    minWorkers: tuning.workers,
    maxWorkers: tuning.workers,
    batchSize: tuning.batchSize,
    // To TorchServe, 0 means its default of 100 ms.
    maxBatchDelay: Math.max(1, tuning.delayMs),
  }
  await writeFile(join(folder, 'model-config.yaml'), JSON.stringify(config))
  const args = [
    ...['--model-name', 'm', '--version', '1.0', '--handler', join(source, 'handler.py')],
    ...['--config-file', 'model-config.yaml', '--export-path', 'store'],
  ]
  await run(join(bin, 'torch-model-archiver'), args, folder)
}

async function archiveWorkflow({ folder }: Setup, bin: string, source: string): Promise<void> {
  // TorchServe now and then loses a fast node's result, and tries again only after this long.
  await writeFile(join(folder, 'chain.yaml'), `models:\n  timeout-ms: 2000\n${workflowDag}\n`)
  const args = [
    ...['--workflow-name', 'chain', '--spec-file', 'chain.yaml'],
    ...['--handler', join(source, 'nodes.py'), '--export-path', 'store'],
  ]
  await run(join(bin, 'torch-workflow-archiver'), args, folder)
}
