// What a server uses with its hosts and worker processes, from Linux's /proc.
import { readdir, readFile, writeFile } from 'node:fs/promises'
import { sum } from '../src/base/core/collections.js'
import { systemCodeOf } from '../src/base/core/errors.js'
import type { RunningServer } from './servers.js'

type Process = Pick<RunningServer, 'pid'>

/** User and system time, which Linux counts in hundredths. A parent gets that of a child that has ended. */
export function cpuSeconds(root: Process): Promise<number> {
  return sumOver(root, async (pid) => {
    const fields = (await read(`${pid}/stat`)).replace(/^.*\) /s, '').split(' ')
    return sum(fields.slice(11, 15).map(Number)) / 100
  })
}

/** PSS, so that the pages that the processes share are not counted once for each. */
export function residentMegabytes(root: Process): Promise<number> {
  return sumOver(root, async (pid) => megabytesIn(await read(`${pid}/smaps_rollup`), 'Pss'))
}

/**
 * Linux keeps no peak of PSS, so this adds how far each process's RSS has been above its present.
 * It is an upper bound, since the processes may have peaked at different times.
 */
export async function peakMegabytes(root: Process): Promise<number> {
  return sumOver(root, async (pid) => {
    const [status, rollup] = await Promise.all([read(`${pid}/status`), read(`${pid}/smaps_rollup`)])
    return megabytesIn(rollup, 'Pss') + megabytesIn(status, 'VmHWM') - megabytesIn(status, 'VmRSS')
  })
}

/** The peak RSS so far of the descendants whose command line has this in it. */
export function peakOfProgram(root: Process, name: string): Promise<number> {
  return sumOver(root, async (pid) =>
    (await read(`${pid}/cmdline`)).includes(name)
      ? megabytesIn(await read(`${pid}/status`), 'VmHWM')
      : 0,
  )
}

/** Makes Linux forget the peak so far, and gives what is resident now. */
export async function forgetPeak(root: Process): Promise<number> {
  for (const pid of await treeOf(root))
    await writeFile(`/proc/${pid}/clear_refs`, '5').catch(ifEnded(undefined))
  return peakMegabytes(root)
}

export function descriptors(root: Process): Promise<number> {
  return sumOver(root, async (pid) => (await list(`${pid}/fd`)).length)
}

export function threads(root: Process): Promise<number> {
  return sumOver(root, async (pid) => (await list(`${pid}/task`)).length)
}

/** The process, and then all that descend from it. */
export async function treeOf({ pid }: Process): Promise<number[]> {
  const tasks = await list(`${pid}/task`)
  const lists = await Promise.all(tasks.map((task) => read(`${pid}/task/${task}/children`)))
  const children = lists.join(' ').match(/\d+/g) ?? []
  return [pid, ...(await Promise.all(children.map((it) => treeOf({ pid: Number(it) })))).flat()]
}

async function sumOver(root: Process, measure: (pid: number) => Promise<number>): Promise<number> {
  // A server that has died must not pass for one that uses nothing.
  await readFile(`/proc/${root.pid}/stat`)
  return sum(await Promise.all((await treeOf(root)).map(measure)))
}

function megabytesIn(text: string, field: string): number {
  return (Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(text)?.[1] ?? 0) * 1024) / 1e6
}

function read(path: string): Promise<string> {
  return readFile(`/proc/${path}`, 'utf8').catch(ifEnded(''))
}

function list(path: string): Promise<string[]> {
  return readdir(`/proc/${path}`).catch(ifEnded([]))
}

/** A process or thread can end between two reads. */
function ifEnded<Value>(value: Value): (error: unknown) => Value {
  return (error) => {
    if (['ENOENT', 'ESRCH'].includes(systemCodeOf(error) ?? '')) return value
    throw error
  }
}
