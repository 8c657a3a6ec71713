import type { NodeSpec } from '../../base/core/workflow-package.js'
import { redactUrl } from '../../base/formats/messages.js'
import type { ManagementService } from '../../control/management-service.js'
import type { Workflow } from '../../serving/workflows/workflow.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { pageOf } from './paging.js'
import { withParameters } from './parameters.js'
import { readSource, readTimeouts, scale, sendReport } from './shared-calls.js'
import { aboutWorkflows } from './workflow-about.js'

const registerNames = Object.keys(aboutWorkflows.register.query)
const scaleNames = Object.keys(aboutWorkflows.scale.query)

export function workflowRoutes(service: ManagementService): Route[] {
  function register(exchange: Exchange): void {
    service.requireModelApi()
    withParameters(exchange, { known: registerNames }, async (parameters) => {
      const name = await service.registerWorkflow({
        ...readSource(parameters),
        name: parameters.text('workflow_name') || undefined,
        registration: readTimeouts(parameters),
        mayReplace: parameters.flag('replace', false),
      })
      exchange.sendJson(200, {
        status: `Workflow ${name} has been registered and scaled successfully.`,
      })
    })
  }

  function list(exchange: Exchange): void {
    const { nextPageToken, items } = pageOf(exchange.query, service.listWorkflows())
    exchange.sendJson(200, { nextPageToken, workflows: items.map(summarise) })
  }

  function scaleAll(exchange: Exchange): void {
    const name = nameOf(exchange)
    withParameters(exchange, { known: scaleNames }, (parameters) =>
      sendReport(
        exchange,
        scale(parameters, `workflow: ${name}`, (change) => service.updateWorkflow(name, change)),
      ),
    )
  }

  async function unregister(exchange: Exchange): Promise<void> {
    service.requireModelApi()
    await service.unregisterWorkflow(nameOf(exchange))
    exchange.sendJson(200, { status: `Workflow "${nameOf(exchange)}" unregistered` })
  }

  const one = '/workflows/:name'
  return [
    route('GET', '/workflows', aboutWorkflows.list, list),
    route('POST', '/workflows', aboutWorkflows.register, register),
    route('GET', one, aboutWorkflows.describe, (exchange) =>
      exchange.sendJson(200, [describe(service.describeWorkflow(nameOf(exchange)))]),
    ),
    route('PUT', one, aboutWorkflows.scale, scaleAll),
    route('DELETE', one, aboutWorkflows.unregister, unregister),
  ]
}

function nameOf(exchange: Exchange): string {
  return exchange.param('name') ?? ''
}

function summarise({ name, files }: Workflow): object {
  return { workflowName: name, workflowUrl: redactUrl(files.url) }
}

/** TorchServe's fields, which hold the spec's defaults, and then each node as it is now. */
function describe(workflow: Workflow): object {
  const { defaults, dag, nodes } = workflow.files.spec
  const minWorkers = defaults.minWorkers ?? 1
  return {
    ...summarise(workflow),
    minWorkers,
    maxWorkers: defaults.maxWorkers ?? minWorkers,
    batchSize: defaults.batchSize ?? 1,
    maxBatchDelay: defaults.maxBatchDelayMs ?? 50,
    workflowDag: `{${dag.map(([node, children]) => `${node}=[${children.join(', ')}]`).join(', ')}}`,
    pendingRuns: workflow.pending,
    nodes: nodes.map((node) => describeNode(node, workflow)),
  }
}

function describeNode({ name, source, parents }: NodeSpec, { ownModels }: Workflow): object {
  if (source.kind === 'registered')
    return { name, kind: 'shared', parents, modelName: source.name, modelVersion: source.version }
  const status = ownModels.get(name)?.status()
  return {
    name,
    kind: source.kind === 'url' ? 'model' : 'function',
    parents,
    modelName: status?.name,
    minWorkers: status?.minWorkers,
    maxWorkers: status?.maxWorkers,
    workers: status?.workers.length,
    queued: status?.queued,
  }
}
