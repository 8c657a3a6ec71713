import { setTimeout as delay } from 'node:timers/promises'
import { pickChanges } from './changes.js'
import type { Random } from './random.js'
import type { Injection, Stage } from './stage.js'
import { modelNames } from './targets.js'

type Signal = 'SIGTERM' | 'SIGKILL'

/** About as long as a swap takes, so that the signal finds each of its steps. */
const longestSwapMs = 800

async function restart(stage: Stage, signal: Signal): Promise<void> {
  await stop(stage, signal)
  await comeBack(stage)
}

/** systemd signals every process of a service at once. */
export const restartGracefully: Injection = async (stage, random) => {
  if (random.below(2) === 0) {
    for (const { pid } of await stage.operator.untilWhole('processes')) process.kill(pid, 'SIGTERM')
  }
  await restart(stage, 'SIGTERM')
}

export const killAfterChange: Injection = async (stage, random) => {
  await random.pick(pickChanges(random))?.(stage, random)
  await restart(stage, 'SIGKILL')
}

export const restartTwice: Injection = async (stage, random) => {
  await stop(stage, eitherSignal(random))
  await stage.server.start('listening')
  await delay(random.below(300))
  await restart(stage, eitherSignal(random))
}

export const restartDuringChanges: Injection = async (stage, random) => {
  const changes = pickChanges(random).map((change) => change(stage, random.fork()))
  // Until the signal, a failure is a violation like any other.
  await Promise.race([Promise.all(changes), delay(random.below(longestSwapMs))])
  await Promise.all([stop(stage, eitherSignal(random)), Promise.allSettled(changes)])
  await comeBack(stage)
}

function eitherSignal(random: Random): Signal {
  return random.below(2) === 0 ? 'SIGTERM' : 'SIGKILL'
}

export function stop({ server, history }: Stage, signal: Signal): Promise<void> {
  return history.during({ kind: 'downtime' }, async () => {
    await history.during({ kind: signal === 'SIGTERM' ? 'stop' : 'kill' }, () =>
      server.stop(signal),
    )
    await server.untilNoWorkerIsLeft()
  })
}

export async function comeBack({ server, operator }: Stage): Promise<void> {
  await server.start('listening')
  await operator.checkAll()
  await server.until('ready')
  await Promise.all(modelNames.map((name) => operator.untilWhole(name)))
}
