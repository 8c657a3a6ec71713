// How a model's traffic is divided, and the form that changes that.

import { useState } from 'preact/hooks'
import { manage, path, type Traffic, type VersionTraffic } from '../api.js'
import { ActionForm, NumberField } from '../components/forms.js'
import { Badge } from '../components/layout.js'
import { type Column, numberColumn, Table } from '../components/table.js'
import { formatNumber, formatPercent, noValue } from '../format.js'
import { refresh } from '../polling.js'

export function TrafficForm({ traffic: { model, versions } }: { traffic: Traffic }) {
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
    <ActionForm verb="Shift traffic" work={shift}>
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

const shareColumns: Column<VersionTraffic>[] = [
  { title: 'Version', kind: 'wide', cell: ({ version }) => <b>{version}</b> },
  {
    title: 'Status',
    cell: ({ status, retired }) => (
      <>
        <Badge state={status} />
        {retired && <small>{retired.reason}</small>}
      </>
    ),
  },
  numberColumn('Traffic', ({ percent }) => formatPercent(percent)),
]

const ratingColumns: Column<VersionTraffic>[] = [
  numberColumn('Battles', ({ battles }) => formatNumber(battles)),
  numberColumn('Won', ({ winRatio }) => formatPercent(winRatio && winRatio * 100)),
  numberColumn('Rating', ({ rating }) => formatNumber(rating)),
  numberColumn(
    '95% interval',
    ({ ratingInterval }) => ratingInterval?.map(formatNumber).join(' to ') ?? noValue,
  ),
]

/** Each version's share of the traffic, and its rating. */
export function TrafficTable({ versions }: { versions: readonly VersionTraffic[] }) {
  const isRated = versions.some(({ battles }) => battles > 0)
  return (
    <>
      <Table
        label="Versions"
        rows={versions}
        keyOf={({ version }) => version}
        columns={isRated ? [...shareColumns, ...ratingColumns] : shareColumns}
      />
      {!isRated && versions.length > 1 && (
        <p class="muted">
          No ratings yet. Say which of two responses won with <code>POST /feedback</code> on the
          inference port.
        </p>
      )}
    </>
  )
}
