import { execFile } from 'node:child_process'
import { createRequire } from 'node:module'
import { promisify } from 'node:util'
import { readMachineLimits } from '../system/limits.js'
import { formatBytes } from '../telemetry/progress.js'
import type { Finding } from './finding.js'

interface Manifest {
  readonly version: string
  readonly engines: { readonly node: string }
}

const require = createRequire(import.meta.url)
const pythonTimeoutMs = 5000

export function checkVersions(): Finding[] {
  const own = require('../../../package.json') as Manifest
  const runtime = require('onnxruntime-node/package.json') as Manifest
  const oldest = own.engines.node.replace('>=', '')
  const isRecent = process.versions.node.localeCompare(oldest, 'en', { numeric: true }) >= 0
  const node = `${process.version} on ${process.platform}/${process.arch}`
  return [
    {
      status: 'ok',
      topic: 'ortserve',
      text: `${own.version}, with ONNX Runtime ${runtime.version}.`,
    },
    isRecent
      ? { status: 'ok', topic: 'node', text: `${node}.` }
      : { status: 'warn', topic: 'node', text: `${node} is too old. Install ${oldest} or later.` },
  ]
}

export function checkBudget(cpuBudget: number | undefined): Finding {
  const { cpus: available, memoryBytes } = readMachineLimits()
  const cpus = cpuBudget ?? available
  const budget = `${cpus} CPU${cpus === 1 ? '' : 's'} and ${formatBytes(memoryBytes)} of memory for all models.`
  if (cpus <= available) return { status: 'ok', topic: 'budget', text: budget }
  const text = `${budget} This process may use only ${available}; lower cpu_budget.`
  return { status: 'warn', topic: 'budget', text }
}

export async function checkPython(): Promise<Finding> {
  const script = 'import sys; print(sys.version.split()[0], "at", sys.executable)'
  const needsNone = 'This version runs no Python handlers, and needs none.'
  for (const command of ['python3', 'python']) {
    const found = await promisify(execFile)(command, ['-c', script], {
      timeout: pythonTimeoutMs,
    }).catch(() => undefined)
    if (found)
      return { status: 'ok', topic: 'python', text: `${found.stdout.trim()}. ${needsNone}` }
  }
  return { status: 'absent', topic: 'python', text: `None is on the PATH. ${needsNone}` }
}
