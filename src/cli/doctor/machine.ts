import { createRequire } from 'node:module'
import { formatBytes } from '../../base/formats/messages.js'
import { readMachineLimits } from '../../base/system/limits.js'
import { ownPackage } from '../../base/system/package.js'
import type { Finding } from './finding.js'

export function* checkVersions(): Generator<Finding> {
  const require = createRequire(import.meta.url)
  const { version }: { version: string } = require('onnxruntime-node/package.json')
  const text = `${ownPackage.version}, with ONNX Runtime ${version}.`
  yield { status: 'ok', topic: 'ortserve', text }
  const oldest = ownPackage.engines.node.replace('>=', '')
  const isRecent = process.versions.node.localeCompare(oldest, 'en', { numeric: true }) >= 0
  const node = `${process.version} on ${process.platform}/${process.arch}`
  yield isRecent
    ? { status: 'ok', topic: 'node', text: `${node}.` }
    : { status: 'warn', topic: 'node', text: `${node} is too old. Install ${oldest} or later.` }
}

export function checkBudget(cpuBudget: number | undefined): Finding {
  const { cpus: available, memoryBytes } = readMachineLimits()
  const cpus = cpuBudget ?? available
  const budget = `${cpus} CPU${cpus === 1 ? '' : 's'} and ${formatBytes(memoryBytes)} of memory for all models.`
  if (cpus <= available) return { status: 'ok', topic: 'budget', text: budget }
  const text = `${budget} This process may use only ${available}; lower cpu_budget.`
  return { status: 'warn', topic: 'budget', text }
}
