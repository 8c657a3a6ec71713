// What a server uses, from Linux's /proc.
import { readdir, readFile, writeFile } from 'node:fs/promises'
import type { RunningServer } from './servers.js'

type Process = Pick<RunningServer, 'pid'>

/** User and system time, which Linux counts in hundredths. */
export async function cpuSeconds({ pid }: Process): Promise<number> {
  const fields = (await readFile(`/proc/${pid}/stat`, 'utf8')).replace(/^.*\) /s, '').split(' ')
  return (Number(fields[11]) + Number(fields[12])) / 100
}

export async function residentMegabytes({ pid }: Process): Promise<number> {
  return Number(/VmRSS:\s+(\d+)/.exec(await readFile(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1000
}

export async function peakMegabytes({ pid }: Process): Promise<number> {
  return Number(/VmHWM:\s+(\d+)/.exec(await readFile(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1000
}

/** Makes Linux forget the peak so far, and gives what is resident now. */
export async function forgetPeak({ pid }: Process): Promise<number> {
  await writeFile(`/proc/${pid}/clear_refs`, '5')
  return peakMegabytes({ pid })
}

export async function descriptors({ pid }: Process): Promise<number> {
  return (await readdir(`/proc/${pid}/fd`)).length
}

export async function threads({ pid }: Process): Promise<number> {
  return (await readdir(`/proc/${pid}/task`)).length
}

/** Of all its child processes, which count the libraries that they share only once. */
export async function childMegabytes({ pid }: Process): Promise<number> {
  const children = (await readFile(`/proc/${pid}/task/${pid}/children`, 'utf8')).match(/\d+/g) ?? []
  const rollups = await Promise.all(
    children.map((child) => readFile(`/proc/${child}/smaps_rollup`, 'utf8')),
  )
  return rollups.reduce((sum, rollup) => sum + Number(/^Pss:\s+(\d+)/m.exec(rollup)?.[1]) / 1000, 0)
}
