import { readFileSync } from 'node:fs'
import { availableParallelism, freemem, totalmem } from 'node:os'
import { posix } from 'node:path'

export interface MachineLimits {
  readonly cpus: number
  readonly memoryBytes: number
}

export interface Host extends MachineLimits {
  /** A file's text, or undefined if it cannot be read. */
  read(path: string): string | undefined
}

export function readSystemFile(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8')
  } catch {
    return undefined
  }
}

/**
 * What this process may use. Node 20 reports the host's cores even under a container's quota, and
 * its `process.constrainedMemory()` misses a parent cgroup's limit and takes a soft limit for a hard one.
 */
export function readMachineLimits(
  host: Host = { cpus: availableParallelism(), memoryBytes: totalmem(), read: readSystemFile },
): MachineLimits {
  const numbers = (path: string): number[] =>
    (host.read(path) ?? 'none').trim().split(' ').map(Number)
  const ratio = ([quota = 0, period = 0]: number[]): number => quota / period
  const quotas = [
    ...cgroupFolders(host, '').map((folder) => ratio(numbers(`${folder}/cpu.max`))),
    ...cgroupFolders(host, 'cpu').map((folder) =>
      ratio([...numbers(`${folder}/cpu.cfs_quota_us`), ...numbers(`${folder}/cpu.cfs_period_us`)]),
    ),
  ]
  const memoryLimits = [
    ...cgroupFolders(host, '').flatMap((folder) => numbers(`${folder}/memory.max`)),
    ...cgroupFolders(host, 'memory').flatMap((folder) =>
      numbers(`${folder}/memory.limit_in_bytes`),
    ),
  ]
  // "max", -1 and a missing file all mean no limit, and none of them is above 0.
  const min = (limits: number[]): number => Math.min(...limits.filter((limit) => limit > 0))
  return {
    cpus: Math.max(1, Math.floor(min([host.cpus, ...quotas]))),
    memoryBytes: min([host.memoryBytes, ...memoryLimits]),
  }
}

/** What can still be taken without pushing out more than the page cache. */
export function readFreeMemory(read: Host['read'] = readSystemFile): number {
  const numberIn = (path: string, name = ''): number =>
    Number(new RegExp(`^${name}[: ]*(\\d+)`, 'm').exec(read(path) ?? '')?.[1])
  const room = (folder: string, limit: string, used: string): number =>
    numberIn(`${folder}/${limit}`) - numberIn(`${folder}/memory.stat`, used)
  const rooms = [
    numberIn('/proc/meminfo', 'MemAvailable') * 1024 || freemem(),
    ...cgroupFolders({ read }, '').map((folder) => room(folder, 'memory.max', 'anon')),
    ...cgroupFolders({ read }, 'memory').map((folder) =>
      room(folder, 'memory.limit_in_bytes', 'total_rss'),
    ),
  ]
  return Math.min(...rooms.filter(Number.isFinite))
}

/** The process's own group and all above it, for a version 1 controller or, with '', version 2. */
function cgroupFolders(host: Pick<Host, 'read'>, controller: string): string[] {
  const own = (host.read('/proc/self/cgroup') ?? '')
    .split('\n')
    .map((line) => /^\d+:([^:]*):(\/.*)$/.exec(line))
    .find((match) => match?.[1]?.split(',').includes(controller))?.[2]
  const steps = (own ?? '/').split('/').filter((step) => step !== '')
  return Array.from({ length: steps.length + 1 }, (_, depth) =>
    posix.join('/sys/fs/cgroup', controller, ...steps.slice(0, depth)),
  )
}
