import { useState } from 'preact/hooks'
import type { Traffic } from '../api/answers.js'
import { manage, path } from '../api/client.js'
import { formatPercent } from '../format.js'
import { refresh } from '../live/use-poll.js'
import { ActionForm, useAction } from '../parts/action.js'
import { NumberField } from '../parts/fields.js'

export function TrafficForm({ traffic: { model, versions } }: { traffic: Traffic }) {
  const action = useAction()
  // The fields follow the server until one is edited.
  const [draft, setDraft] = useState<ReadonlyMap<string, string> | undefined>(undefined)
  const loaded = versions.filter(({ status }) => status !== 'torndown')
  const weights = new Map(
    loaded.map((it) => [it.version, draft?.get(it.version) ?? `${it.percent}`]),
  )

  async function shift(): Promise<string> {
    const asked = [...weights].map(([version, text]) => [version, Number(text)] as const)
    // The server wants every version that is named to be warm.
    const given = asked.filter(([, weight]) => weight > 0)
    const shifted = await manage<Traffic>('PUT', path`/models/${model}/traffic`, {
      weights: Object.fromEntries(given.length > 0 ? given : asked),
    })
    await refresh()
    setDraft((latest) => (latest === draft ? undefined : latest))
    const shares = shifted.versions
      .filter(({ percent }) => percent > 0)
      .map(({ version, percent }) => `${formatPercent(percent)} to ${version}`)
    return `Traffic now goes ${shares.join(', ')}.`
  }

  if (loaded.length < 2)
    return <p class="muted">Register or deploy a second version to divide the traffic.</p>
  return (
    <ActionForm action={action} verb="Shift traffic" work={shift}>
      {[...weights].map(([version, weight]) => (
        <NumberField
          key={version}
          label={`Weight of ${version}`}
          step="any"
          value={weight}
          onChange={(it) => setDraft(new Map(weights).set(version, it))}
        />
      ))}
    </ActionForm>
  )
}
