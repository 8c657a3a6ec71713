// Text generation beside TorchServe and llama.cpp. See docs/generation.md.
import { mkdtemp, readFile, rm } from 'node:fs/promises'
import { cpus, tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { messageOf } from '../../../src/base/core/errors.js'
import { cached, pythonEnvironment, run, sources } from '../install.js'
import { whileAwake } from '../server.js'
import { cores } from '../server-adapter.js'
import { measureBestOf, measureSteps } from './costs.js'
import { measureRates } from './rates.js'
import { type Running, start } from './running.js'
import { llamaCpp, ortserve, torchServe } from './servers.js'

const { values: flags } = parseArgs({
  options: {
    rounds: { type: 'string', default: '3' },
    only: { type: 'string', default: 'rates,peers,best-of,steps' },
  },
})
const [rounds, parts] = [Number(flags.rounds), flags.only.split(',')]
const scratch = await mkdtemp(join(tmpdir(), 'ortserve-bench-'))
const running: Running[] = []

async function exportedModels(): Promise<string> {
  const script = join(sources, 'generation/export/export.py')
  return cached('smollm2', [await readFile(script, 'utf8')], async (folder) => {
    await run(join(await pythonEnvironment('generation/export'), 'bin/python'), [script, folder])
  })
}

try {
  const models = await exportedModels()
  const ours = await start(ortserve, models, scratch)
  running.push(ours)
  const peers = [torchServe(1), torchServe(Math.min(cores, 4)), llamaCpp]
  for (const peer of parts.includes('peers') ? peers : [])
    running.push(await start(peer, models, scratch))
  for (const { tree } of running) tree.signal('SIGSTOP')
  console.log(
    `${cores} cores of ${cpus()[0]?.model}, Node ${process.version}. The median (range) of ${rounds} rounds.`,
  )
  if (parts.includes('rates') || parts.includes('peers')) await measureRates(running, rounds)
  if (parts.includes('best-of')) await whileAwake(ours, () => measureBestOf(ours, rounds))
  if (parts.includes('steps')) await whileAwake(ours, () => measureSteps(ours, models))
} catch (error) {
  console.error(`error: ${messageOf(error)}`)
  process.exitCode = 1
} finally {
  for (const { tree } of running) await tree.stop()
  await rm(scratch, { recursive: true, force: true })
}
