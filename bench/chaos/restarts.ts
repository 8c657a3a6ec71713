import { setTimeout as delay } from 'node:timers/promises'
import type { Random } from './random.js'
import type { Injection, Stage } from './stage.js'
import { modelNames } from './targets.js'

type Signal = 'SIGTERM' | 'SIGKILL'

/** About as long as a swap takes, so that the signal finds each of its steps. */
const longestSwapMs = 800

export function restart(signal: Signal): Injection {
  return async (stage) => {
    await stop(stage, signal)
    await comeBack(stage)
  }
}

/** systemd signals every process of a service at once. */
export const restartAsService: Injection = async (stage) => {
  const workers = await stage.operator.untilWhole('processes')
  for (const { pid } of workers) process.kill(pid, 'SIGTERM')
  await stop(stage, 'SIGTERM')
  await comeBack(stage)
}

export const restartTwice: Injection = async (stage, random) => {
  await stop(stage, eitherSignal(random))
  await stage.server.start('listening')
  await delay(random.below(300))
  await stop(stage, eitherSignal(random))
  await comeBack(stage)
}

export const restartDuringSwap: Injection = async (stage, random) => {
  const { server, operator, history } = stage
  const model = random.below(2) === 0 ? 'threads' : 'processes'
  const version = history.defaultVersion(model) + 1
  const swap = operator.swapModel(model)
  // Until the signal, its failure is a violation like any other.
  await Promise.race([swap, delay(random.below(longestSwapMs))])
  await Promise.all([stop(stage, eitherSignal(random)), swap.catch(() => {})])
  await server.start()
  await operator.finishSwap(model, version)
  await untilRestored(stage)
}

function eitherSignal(random: Random): Signal {
  return random.below(2) === 0 ? 'SIGTERM' : 'SIGKILL'
}

function stop({ server, history }: Stage, signal: Signal): Promise<void> {
  return history.during({ kind: 'downtime' }, async () => {
    await history.during({ kind: signal === 'SIGTERM' ? 'stop' : 'kill' }, () =>
      server.stop(signal),
    )
    await server.untilNoWorkerIsLeft()
  })
}

async function comeBack(stage: Stage): Promise<void> {
  await stage.server.start()
  await untilRestored(stage)
}

async function untilRestored({ operator }: Stage): Promise<void> {
  await Promise.all(modelNames.map((name) => operator.untilWhole(name)))
}
