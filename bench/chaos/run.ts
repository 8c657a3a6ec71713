import { setMaxListeners } from 'node:events'
import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'
import { messageOf } from '../../src/base/core/errors.js'
import { audit } from './audit.js'
import { CallLog } from './call-log.js'
import { Client } from './client.js'
import type { ChaosContext } from './context.js'
import { Disk } from './disk.js'
import { fullDisk } from './faults.js'
import { History } from './history.js'
import { Load } from './load.js'
import { Operator } from './operator.js'
import { Random } from './random.js'
import { injectFaults, planFaults } from './schedule.js'
import { Server } from './server.js'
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
  readonly callLog: CallLog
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
  const callLog = new CallLog(history)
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
    if (!signal.aborted) callLog.violations.unshift(messageOf(error))
    ending.abort()
  }
  options.signal.addEventListener('abort', () => giveUp(options.signal.reason))

  const server = new Server(options.folder, history, (violation) => callLog.violate(violation))
  const operator = new Operator(server, history, store)
  const load = new Load()
  const newClient = (): Client => new Client(server, callLog, signal)
  const context: ChaosContext = {
    server,
    disk,
    operator,
    history,
    callLog,
    load,
    signal,
    newClient,
  }
  const results = { callLog, faults, operator, disk }

  const play = async (): Promise<void> => {
    const random = new Random(options.seed)
    const plan = planFaults(options.faults, random).filter(
      (fault) => fault !== fullDisk || disk.mountError === undefined,
    )
    await operator.startServer()
    load.start(newClient, random, giveUp)
    await injectFaults(context, plan, options.requests, random, ({ kind }) => {
      faults.set(kind, (faults.get(kind) ?? 0) + 1)
      options.onProgress(results)
    })
    await load.stop()
    await audit(context)
  }
  await Promise.race([play().catch(giveUp), ended])
  ending.abort()
  await history.during({ kind: 'kill' }, () => server.stop('SIGKILL'))
  await disk.unmount(callLog.violations.length > 0)
  return results
}
