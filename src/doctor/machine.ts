import { createRequire } from 'node:module'
import { formatBytes } from '../formats/bytes.js'
import { readMachineLimits } from '../system/limits.js'
import type { Finding } from './finding.js'

interface Manifest {
  readonly version: string
  readonly engines: { readonly node: string }
}

const require = createRequire(import.meta.url)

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
