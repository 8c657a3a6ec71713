import { access, constants } from 'node:fs/promises'
import { delimiter, join } from 'node:path'
import type { HostReading } from '../core/metrics.js'
import { percent } from './host-usage.js'
import { runProgram } from './programs.js'

const query = [
  '--query-gpu=index,utilization.gpu,memory.used,memory.total',
  '--format=csv,noheader,nounits',
]

/** The load and memory of each NVIDIA GPU. Nothing, where `nvidia-smi` is not on PATH. */
export async function readGpuUsage(
  env: NodeJS.ProcessEnv,
  signal: AbortSignal,
): Promise<HostReading[]> {
  // Even a start that fails forks the server, which holds up the HTTP thread.
  const program = await findProgram('nvidia-smi', env)
  if (program === undefined) return []
  const output = await runProgram(program, query, { env, signal, timeoutMs: 60_000 })
  const rows = output.match(/^\d+,.*/gm) ?? []
  return rows.flatMap((row) => {
    const [id, load, used = Number.NaN, total = Number.NaN] = row.split(',').map(Number.parseFloat)
    const values = {
      GPUMemoryUtilization: Number.isNaN(total) ? total : percent(used, total),
      GPUMemoryUsed: used,
      GPUUtilization: load ?? Number.NaN,
    }
    // What a device cannot tell is given as [N/A].
    return Object.entries(values)
      .filter(([, value]) => Number.isFinite(value))
      .map(([name, value]) => ({ name, value, dimensions: ['Host', String(id)] }))
  })
}

async function findProgram(name: string, env: NodeJS.ProcessEnv): Promise<string | undefined> {
  for (const folder of env.PATH?.split(delimiter).filter(Boolean) ?? []) {
    const path = join(folder, name)
    try {
      await access(path, constants.X_OK)
      return path
    } catch {}
  }
  return undefined
}
