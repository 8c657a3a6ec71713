import { setMaxListeners } from 'node:events'
import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'
import { messageOf } from '../../src/base/core/errors.js'
import { audit } from './audit.js'
import { Caller } from './caller.js'
import { Disk } from './disk.js'
import { fullDisk } from './faults.js'
import { History } from './history.js'
import { Ledger } from './ledger.js'
import { Load } from './load.js'
import { Operator } from './operator.js'
import { Random } from './random.js'
import { injectFaults, planFaults } from './schedule.js'
import { Server } from './server.js'
import type { Stage } from './stage.js'
import { writeBrokenModel } from './store.js'

export interface RunOptions {
  readonly seed: number
  readonly requests: number
  readonly faults: number
  /** For the store, the state and the server's log. */
  readonly folder: string
  /** Ends the run early, which counts as a violation. */
  readonly signal: AbortSignal
  onProgress(results: Results): void
}

export interface Results {
  readonly ledger: Ledger
  /** By kind, those that the server has recovered from. */
  readonly faults: ReadonlyMap<string, number>
  readonly operator: Operator
  readonly disk: Disk
}

/** Room for the jobs of a run, several times over. Only what is used takes memory. */
function diskBytes(requests: number): number {
  return 2 ** 27 + 500 * requests
}

export async function runChaos(options: RunOptions): Promise<Results> {
  const history = new History()
  const ledger = new Ledger(history)
  const faults = new Map<string, number>()
  const store = join(options.folder, 'store')
  await mkdir(store)
  await writeBrokenModel(store)
  const disk = new Disk(join(options.folder, 'state'), diskBytes(options.requests))

  const ending = new AbortController()
  const { signal } = ending
  setMaxListeners(0, signal)
  const ended = new Promise((resolve) => signal.addEventListener('abort', resolve))
  const giveUp = (error: unknown): void => {
    if (!signal.aborted) ledger.violations.unshift(messageOf(error))
    ending.abort()
  }
  options.signal.addEventListener('abort', () => giveUp(options.signal.reason))

  const server = new Server(options.folder, history, (violation) => ledger.violate(violation))
  const operator = new Operator(server, history, store)
  const load = new Load()
  const newCaller = (): Caller => new Caller(server, ledger, signal)
  const stage: Stage = { server, disk, operator, history, ledger, load, signal, newCaller }
  const results = { ledger, faults, operator, disk }

  const play = async (): Promise<void> => {
    const random = new Random(options.seed)
    const plan = planFaults(options.faults, random).filter(
      (fault) => fault !== fullDisk || disk.mountError === undefined,
    )
    await operator.startServer()
    load.start(newCaller, random, giveUp)
    await injectFaults(stage, plan, options.requests, random, ({ kind }) => {
      faults.set(kind, (faults.get(kind) ?? 0) + 1)
      options.onProgress(results)
    })
    await load.stop()
    await audit(stage)
  }
  await Promise.race([play().catch(giveUp), ended])
  ending.abort()
  await history.during({ kind: 'kill' }, () => server.stop('SIGKILL'))
  await disk.unmount(ledger.violations.length > 0)
  return results
}
