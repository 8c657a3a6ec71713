// TorchServe's management API for workflows.

import type { NodeSpec } from '../../base/core/workflow-package.js'
import { redactUrl } from '../../base/formats/messages.js'
import type { Workflow } from '../../serving/workflows/workflow.js'
import { type Route, route } from '../http/route.js'
import { enumOf, field, json, object, optional } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { pageOf, scale } from './management.js'
import {
  listing,
  readParameters,
  registering,
  report,
  scaling,
  sendReport,
  unregistering,
} from './model-routes.js'

const names = { workflowName: 'string', workflowUrl: 'string' } as const
const workerRange = { minWorkers: 'integer', maxWorkers: 'integer' } as const
const nodeSchema = object({
  name: 'string',
  kind: enumOf(['model', 'function', 'shared']),
  parents: ['string'],
  modelName: 'string',
  ...optional({ modelVersion: 'string', ...workerRange, workers: 'integer', queued: 'integer' }),
})
const workflowSchema = object({
  ...names,
  ...workerRange,
  batchSize: 'integer',
  maxBatchDelay: 'number',
  workflowDag: 'string',
  pendingRuns: 'integer',
  nodes: [nodeSchema],
})

const { url, response_timeout, startup_timeout, s3_sse_kms } = registering.query
const registerQuery = {
  url,
  workflow_name: field('string', "Replaces the manifest's name."),
  response_timeout,
  startup_timeout,
  s3_sse_kms,
  replace: field('boolean', 'Takes the place of the workflow of that name, with no failed run.'),
  synchronous: field('boolean', 'Ignored: the call always waits.'),
}

export function workflowRoutes(context: ApiContext): Route[] {
  const { management } = context
  const page = object({ 'nextPageToken?': 'string', workflows: [object(names)] })
  return [
    route('GET', '/workflows', {
      description: 'Lists the workflows by name.',
      query: listing.query,
      responses: { 200: json('One page.', page) },
      respond({ query }) {
        const { nextPageToken, items } = pageOf(query, management.listWorkflows())
        return { nextPageToken, workflows: items.map(summarise) }
      },
    }),
    route('POST', '/workflows', {
      description: 'Loads a workflow. The parameters may also come as a JSON or form body.',
      query: registerQuery,
      responses: { ...registering.responses, 200: report('It is warm.') },
      async respond(exchange) {
        management.requireModelApi()
        const parameters = await readParameters(context, exchange, registerQuery)
        const name = await management.registerWorkflow({
          ...parameters.source(),
          name: parameters.text('workflow_name') || undefined,
          registration: parameters.timeouts(),
          mayReplace: parameters.flag('replace', false),
        })
        return { status: `Workflow ${name} has been registered and scaled successfully.` }
      },
    }),
    route('GET', '/workflows/:name', {
      description: 'Describes a workflow and its nodes.',
      responses: { 200: json('A list of one.', [workflowSchema]) },
      respond: (exchange) => [describe(management.describeWorkflow(exchange.param('name')))],
    }),
    route('PUT', '/workflows/:name', {
      ...scaling,
      description: 'Scales every node, or changes its settings.',
      async handle(exchange) {
        const name = exchange.param('name')
        const parameters = await readParameters(context, exchange, scaling.query)
        const update = management.updateWorkflow.bind(management, name)
        sendReport(exchange, await scale(parameters, `workflow: ${name}`, update))
      },
    }),
    route('DELETE', '/workflows/:name', {
      ...unregistering,
      description: 'Unloads a workflow, once its runs have ended.',
      async respond(exchange) {
        const name = exchange.param('name')
        management.requireModelApi()
        await management.unregisterWorkflow(name)
        return { status: `Workflow "${name}" unregistered` }
      },
    }),
  ]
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
