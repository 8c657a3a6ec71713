import type { Poison } from './handler.js'
import type { Random } from './random.js'
import type { Stage } from './stage.js'
import { type ModelName, modelNames, queueSize, type TargetName } from './targets.js'
import { untilSolved } from './wait.js'

/** Resolves once the server has recovered. */
type Injection = (stage: Stage, random: Random) => Promise<unknown>

export interface Fault {
  readonly kind: string
  /** Faults in one lane take turns, and lanes run side by side. A restart waits for all of them. */
  readonly lane: TargetName | 'connections' | 'server'
  /** How many of it a round of faults has. */
  readonly weight: number
  readonly inject: Injection
}

function onModel(
  kind: string,
  weights: Partial<Record<ModelName, number>>,
  injection: (model: ModelName) => Injection,
): Fault[] {
  return modelNames.flatMap((lane) => {
    const weight = weights[lane]
    return weight === undefined ? [] : [{ kind, lane, weight, inject: injection(lane) }]
  })
}

export const faults: readonly Fault[] = [
  ...onModel('Worker exits', { threads: 5, processes: 2 }, poison('exit', 'exited with code 1')),
  ...onModel('Worker throws', { threads: 5, processes: 2 }, poison('throw', 'outside a request')),
  ...onModel(
    'Worker spins',
    { hanging_threads: 1, hanging_processes: 1 },
    poison('spin', 'responseTimeout'),
  ),
  ...onModel('Runtime crashes (SIGFPE)', { processes: 3 }, poison('divide', 'SIGFPE')),
  ...onModel('Worker gets SIGKILL', { processes: 4 }, signalWorker('SIGKILL')),
  ...onModel('Worker gets SIGTERM', { processes: 2 }, signalWorker('SIGTERM')),
  ...onModel('Scale', { threads: 9, processes: 7 }, scale),
  ...onModel(
    'Swap a version',
    { threads: 6, processes: 6 },
    (model) =>
      ({ operator }) =>
        operator.swapModel(model),
  ),
  {
    kind: 'Replace the workflow',
    lane: 'flow',
    weight: 3,
    inject: ({ operator }) => operator.swapWorkflow(),
  },
  ...onModel('Burst', { threads: 3, processes: 2 }, burst),
  { kind: 'Drop connections', lane: 'connections', weight: 35, inject: dropConnections },
  { kind: 'Restart with SIGTERM', lane: 'server', weight: 2, inject: restart('SIGTERM') },
  { kind: 'Restart with kill -9', lane: 'server', weight: 2, inject: restart('SIGKILL') },
]

function poison(poison: Poison, cause: string): (model: ModelName) => Injection {
  return (target) =>
    async ({ operator, history, newCaller }) => {
      const workers = await operator.untilWhole(target)
      await history.during({ kind: 'worker loss', target, status: 500, cause }, async () => {
        const caller = newCaller()
        const verdict = await caller.plain(target, { poison })
        caller.connection.cut()
        if (verdict !== 'workerLost') throw new Error(`It ended as ${JSON.stringify(verdict)}.`)
        await operator.untilWhole(target, workers)
      })
    }
}

function signalWorker(signal: 'SIGKILL' | 'SIGTERM'): (model: ModelName) => Injection {
  return (target) =>
    async ({ operator, history }, random) => {
      const worker = random.pick(await operator.untilWhole(target))
      if (worker === undefined) throw new Error('There is no worker.')
      const act = (): Promise<unknown> => {
        process.kill(worker.pid, signal)
        return operator.untilWhole(target, [worker])
      }
      if (signal === 'SIGTERM') return act()
      return history.during({ kind: 'worker loss', target, status: 507, cause: signal }, act)
    }
}

function scale(model: ModelName): Injection {
  return async ({ operator }, random) => {
    const others = [1, 2, 3].filter((count) => count !== operator.workerCount(model))
    await operator.scale(model, random.pick(others) ?? 1)
    await operator.untilWhole(model)
  }
}

function burst(target: ModelName): Injection {
  return ({ history, newCaller }) =>
    history.during({ kind: 'overload', target }, async () => {
      const callers = Array.from({ length: 2 * queueSize }, newCaller)
      // The first round opens the connections, so that the second arrives all at once.
      for (let round = 0; round < 2; round++) {
        await Promise.all(callers.map((caller) => caller.plain(target, {})))
      }
      for (const { connection } of callers) connection.cut()
    })
}

async function dropConnections({ load }: Stage, random: Random): Promise<void> {
  const waiting = () => load.callers.filter(({ connection }) => connection.isBusy)
  await untilSolved(() => (waiting().length > 0 ? undefined : 'no request is under way.'))
  const victims = random.shuffled(waiting()).slice(0, 1 + random.below(32))
  for (const { connection } of victims) connection.cut(random.pick(['close', 'reset']))
}

function restart(signal: 'SIGTERM' | 'SIGKILL'): Injection {
  return async ({ server, operator, history }) => {
    await history.during({ kind: 'downtime' }, async () => {
      const kind = signal === 'SIGTERM' ? 'stop' : 'kill'
      await history.during({ kind }, () => server.stop(signal))
      await server.untilNoWorkerIsLeft()
    })
    await server.start()
    await Promise.all(modelNames.map((name) => operator.untilWhole(name)))
  }
}
