import type { VersionStanding } from '../traffic-service.js'
import type { Deployment } from './record.js'
import { shownSpec } from './shown-spec.js'

export type DeploymentReport = ReturnType<typeof reportOf>

/** `standing` is undefined if its version is gone, or is now another deployment's. */
export function reportOf(
  deployment: Deployment,
  standing: VersionStanding | undefined,
  runningMs = 0,
) {
  const { id, name, version, state, error, createdAt, finishedAt, stages, facts } = deployment
  const spec = state === 'running' ? shownSpec(deployment.spec) : deployment.spec
  const { status = 'torndown', version: _, ...traffic } = standing ?? {}
  return {
    id,
    name,
    version,
    status: state === 'succeeded' ? status : state,
    error,
    createdAt: new Date(createdAt).toISOString(),
    finishedAt: finishedAt && new Date(finishedAt).toISOString(),
    source: spec.source,
    commit: facts?.commit,
    architecture: facts?.architecture,
    parameters: facts?.parameters,
    archive: deployment.archive,
    settings: deployment.settings,
    hardware: deployment.hardware,
    stages: stages.map((it) =>
      it.state === 'running' ? { ...it, durationMs: it.durationMs + Math.round(runningMs) } : it,
    ),
    traffic: standing && traffic,
    spec,
  }
}
