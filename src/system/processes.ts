import { spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { ServeError } from '../core/errors.js'

export interface ProcessFacts {
  /** Differs between two processes that have had the same id. */
  readonly birth: string
  readonly args: readonly string[]
}

/** Undefined if the process has ended, even if nobody has reaped it. */
export function inspectProcess(pid: number): ProcessFacts | undefined {
  return process.platform === 'linux' ? askProc(pid) : askPs(pid)
}

function askProc(pid: number): ProcessFacts | undefined {
  const read = (name: string): string => {
    try {
      return readFileSync(`/proc/${name}`, 'utf8')
    } catch {
      return ''
    }
  }
  const stat = read(`${pid}/stat`)
  // The fields from the third on. The name before them may hold anything.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ')
  const [state, threads, startTicks] = [fields[0], fields[17], fields[19]]
  // While other threads are ending, the process still has its ports.
  if (startTicks === undefined || (state === 'Z' && Number(threads) <= 1)) return undefined
  const boot = read('sys/kernel/random/boot_id').trim()
  return { birth: `${boot} ${startTicks}`, args: read(`${pid}/cmdline`).split('\0') }
}

function askPs(pid: number): ProcessFacts | undefined {
  const columns = ['state=', 'lstart=', 'command='].flatMap((column) => ['-o', column])
  const { stdout, error } = spawnSync('ps', ['-ww', ...columns, '-p', String(pid)], {
    encoding: 'utf8',
    env: { ...process.env, LC_ALL: 'C', TZ: 'UTC' },
  })
  if (error !== undefined) {
    const detail = 'Use "ortserve serve" with the same flags.'
    throw new ServeError('SETUP_FAILED', '--start and --stop need the program ps', detail)
  }
  const [state = '', ...words] = stdout.trim().split(/\s+/)
  if (state === '' || state.startsWith('Z')) return undefined
  return { birth: words.slice(0, 5).join(' '), args: words.slice(5) }
}
