import { readFile, statfs } from 'node:fs/promises'
import { cpus, freemem, totalmem } from 'node:os'
import type { HostReading } from '../core/metrics.js'
import { sum } from '../core/numbers.js'

interface CpuTime {
  readonly total: number
  readonly idle: number
}

type ReadText = (path: string) => Promise<string | undefined>

const readText: ReadText = (path) => readFile(path, 'utf8').catch(() => undefined)

/** To one decimal place. */
export function percent(part: number, whole: number): number {
  return whole > 0 ? Math.round(Math.min(1, Math.max(0, part / whole)) * 1000) / 10 : 0
}

/** Each call gives the CPU's load since the call before, and the first since the machine started. */
export function hostUsageReader(read = readText): () => Promise<HostReading[]> {
  let before: CpuTime = { total: 0, idle: 0 }
  return async () => {
    const [cpu, memory, disk] = await Promise.all([cpuTime(read), memoryOf(read), statfs('/')])
    const elapsed = cpu.total - before.total
    const busy = elapsed - (cpu.idle - before.idle)
    before = cpu
    const diskUsed = (disk.blocks - disk.bfree) * disk.bsize
    const diskAvailable = disk.bavail * disk.bsize
    const values = {
      CPUUtilization: percent(busy, elapsed),
      DiskAvailable: diskAvailable / 2 ** 30,
      DiskUsage: diskUsed / 2 ** 30,
      // As df counts: what is reserved for root is neither used nor free.
      DiskUtilization: percent(diskUsed, diskUsed + diskAvailable),
      MemoryAvailable: memory.available / 2 ** 20,
      MemoryUsed: (memory.total - memory.available) / 2 ** 20,
      MemoryUtilization: percent(memory.total - memory.available, memory.total),
    }
    return Object.entries(values).map(([name, value]) => ({ name, value, dimensions: ['Host'] }))
  }
}

/** On Linux `os.cpus()` reads a file for each core, and would do so on the HTTP thread. */
async function cpuTime(read: ReadText): Promise<CpuTime> {
  const line = /^cpu +(.*)/.exec((await read('/proc/stat')) ?? '')?.[1]
  if (line === undefined) {
    const times = cpus().map((core) => core.times)
    return { total: sum(times.flatMap(Object.values)), idle: sum(times.map(({ idle }) => idle)) }
  }
  // The columns after the eighth repeat part of the first two. The fifth is waiting for a disk.
  const ticks = line.split(' ').slice(0, 8).map(Number)
  return { total: sum(ticks), idle: sum(ticks.slice(3, 5)) }
}

async function memoryOf(read: ReadText): Promise<{ total: number; available: number }> {
  const text = (await read('/proc/meminfo')) ?? ''
  const bytes = (name: string): number | undefined => {
    const kilobytes = new RegExp(`^${name}: +(\\d+)`, 'm').exec(text)?.[1]
    return kilobytes === undefined ? undefined : Number(kilobytes) * 1024
  }
  return { total: bytes('MemTotal') ?? totalmem(), available: bytes('MemAvailable') ?? freemem() }
}
