import { readProc } from './process-tree.js'

/**
 * The resident memory of some processes, with what they share counted once. For one process this is
 * its RSS. PSS would flatter ortserve, which shares Node's pages with the benchmark itself.
 */
export function residentMegabytes(pids: readonly number[]): number {
  const files = new Map<string, number>()
  let anonymous = 0
  for (const pid of pids) {
    anonymous += kilobytes(readProc(pid, 'smaps_rollup'), 'Pss_Anon')
    for (const mapping of readProc(pid, 'smaps').split(/^(?=[\da-f]+-[\da-f]+ )/m)) {
      const [, , offset, device, inode] = mapping.split(' ', 5)
      const key = `${device} ${inode} ${offset}`
      const fromFile = kilobytes(mapping, 'Rss') - kilobytes(mapping, 'Anonymous')
      files.set(key, Math.max(files.get(key) ?? 0, fromFile))
    }
  }
  return ([...files.values()].reduce((sum, size) => sum + size, anonymous) * 1024) / 1e6
}

function kilobytes(text: string, field: string): number {
  return Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(text)?.[1] ?? 0)
}
