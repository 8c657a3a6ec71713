import { setTimeout as delay } from 'node:timers/promises'
import { pickChanges } from './changes.js'
import type { ChaosContext, Injection } from './context.js'
import type { Random } from './random.js'
import { modelNames } from './targets.js'

type Signal = 'SIGTERM' | 'SIGKILL'

/** About as long as a swap takes, so that the signal finds each of its steps. */
const longestSwapMs = 800

async function restart(context: ChaosContext, signal: Signal): Promise<void> {
  await stop(context, signal)
  await comeBack(context)
}

/** systemd signals every process of a service at once. */
export const restartGracefully: Injection = async (context, random) => {
  if (random.below(2) === 0) {
    for (const { pid } of await context.operator.untilWhole('processes'))
      process.kill(pid, 'SIGTERM')
  }
  await restart(context, 'SIGTERM')
}

export const killAfterChange: Injection = async (context, random) => {
  await random.pick(pickChanges(random))?.(context, random)
  await restart(context, 'SIGKILL')
}

export const restartTwice: Injection = async (context, random) => {
  await stop(context, eitherSignal(random))
  await context.server.start('listening')
  await delay(random.below(300))
  await restart(context, eitherSignal(random))
}

export const restartDuringChanges: Injection = async (context, random) => {
  const changes = pickChanges(random).map((change) => change(context, random.fork()))
  // Until the signal, a failure is a violation like any other.
  await Promise.race([Promise.all(changes), delay(random.below(longestSwapMs))])
  await Promise.all([stop(context, eitherSignal(random)), Promise.allSettled(changes)])
  await comeBack(context)
}

function eitherSignal(random: Random): Signal {
  return random.below(2) === 0 ? 'SIGTERM' : 'SIGKILL'
}

export function stop({ server, history }: ChaosContext, signal: Signal): Promise<void> {
  return history.during({ kind: 'downtime' }, async () => {
    await history.during({ kind: signal === 'SIGTERM' ? 'stop' : 'kill' }, () =>
      server.stop(signal),
    )
    await server.untilNoWorkerIsLeft()
  })
}

export async function comeBack({ server, operator }: ChaosContext): Promise<void> {
  await server.start('listening')
  await operator.checkAll()
  await server.until('ready')
  await Promise.all(modelNames.map((name) => operator.untilWhole(name)))
}
