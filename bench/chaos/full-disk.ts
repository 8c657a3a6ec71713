import { rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { fetchAgain } from './audit.js'
import { pickChanges } from './changes.js'
import { holdFile } from './handler.js'
import type { Call } from './judge.js'
import { comeBack, stop } from './restarts.js'
import type { Injection } from './stage.js'

const callerCount = 8
const jobsBeforeFull = 4

/**
 * Holds a model up, fills the disk, and sends it jobs until they are refused. With the disk still
 * full, the backlog must finish, changes are made, and the server is killed. The oldest answers are
 * fetched only after that.
 */
export const fillDisk: Injection = async (stage, random) => {
  const { server, disk, history, newCaller } = stage
  const padding = random.pick([2000, 20_000]) ?? 0
  const queues = Array.from({ length: callerCount }, () => ({
    caller: newCaller(),
    calls: [] as Call[],
  }))
  const submit = (max: number): Promise<unknown> =>
    Promise.all(
      queues.map(async ({ caller, calls }) => {
        while (calls.length < max) {
          const call = await caller.submit('threads', padding)
          if (call === undefined) break
          calls.push(call)
        }
        caller.connection.cut()
      }),
    )
  const collect = (pick: (calls: Call[]) => Call[]): Promise<unknown> =>
    Promise.all(
      queues.map(async ({ caller, calls }) => {
        for (const call of pick(calls)) await caller.collect(call)
        caller.connection.cut()
      }),
    )
  const hold = join(server.folder, holdFile)
  await fetchAgain(stage)
  await writeFile(hold, '')
  await submit(jobsBeforeFull)
  await history.during({ kind: 'full disk' }, async () => {
    await disk.fill()
    await submit(Number.POSITIVE_INFINITY)
    await rm(hold)
    await collect((calls) => calls.splice(jobsBeforeFull - 1))
    await Promise.all(pickChanges(random).map((change) => change(stage, random.fork())))
    await stop(stage, 'SIGKILL')
    // A start needs room for the handlers that it compiles.
    await disk.free()
  })
  await comeBack(stage)
  await collect((calls) => calls)
}
