"""The event sensor model, for one pixel. Time is in windows. See `primitives` for the rules of this source."""

from typing import NamedTuple

from evhdr_ros.events import BINS
from evhdr_ros.jit.decorators import inlined, kernel
from evhdr_training.simulator.primitives import (
    Buffer,
    Value,
    absolute,
    exp,
    floor,
    is_any,
    load_value,
    log,
    log_events,
    maximum,
    minimum,
    select_where,
    sqrt,
    store_value,
    to_float,
    to_int64,
    to_uint32,
)
from evhdr_training.simulator.random_numbers import derive_key, draw_normal, draw_uniform
from evhdr_training.simulator.rendering import clip_value, load_record, render_radiance

STATE_FIELDS = 5  # per pixel: photoreceptor level, tail level, reference level, end of refractory time, jitter factor
MAX_EVENTS_PER_SUBSTEP = 24  # per pixel; further threshold crossings are emitted in later substeps


class SensorParameters(NamedTuple):
    """One value for all sequences, or an array with one per sequence. The defaults describe an ideal sensor."""

    threshold: Value = 0.3  # natural-log contrast per unit of a voxel grid
    imbalance: Value = 0.0  # log(ON threshold / threshold) = log(threshold / OFF threshold)
    mismatch: Value = 0.0  # standard deviation of the log threshold between pixels
    column_stripe: Value = 0.0  # log threshold offset, with opposite signs in even and odd columns
    jitter: Value = 0.0  # standard deviation of the log threshold between events
    refractory_time: Value = 0.0
    resets_reference: Value = 0.0  # 1 if the change during the refractory time is lost
    time_constant: Value = 1e-6  # of the photoreceptor at radiance 1; inversely proportional to radiance
    tail_fraction: Value = 0.0  # weight of a second, slower response, which causes trailing events
    tail_time_constant: Value = 1.0
    dark_current: Value = 0.0  # equivalent radiance
    noise_rate: Value = 0.0  # events per pixel and window at radiance 1
    noise_on_fraction: Value = 0.5
    noise_pair_fraction: Value = 0.0  # of noise events that an event of the opposite polarity follows
    leak_rate: Value = 0.0  # ON events per pixel and window
    hot_pixel_fraction: Value = 0.0
    hot_pixel_rate: Value = 1.0  # hot pixels emit 0.08 to 90 times this many events per window
    dead_pixel_fraction: Value = 0.0
    event_loss_fraction: Value = 0.0
    window_loss_fraction: Value = 0.0
    crosstalk_probability: Value = 0.0  # of a noise event per pixel at each frame readout
    readout_period: Value = 1.0
    readout_phase: Value = 0.0  # in periods
    event_weight: Value = 1.0  # 0.25 models 2x2 binning: four times the events, each with a quarter of the weight


@inlined
def accumulate_events(bins: Value, event_log: Buffer, pixel_index: Value, time: Value, signed_count: Value) -> Value:
    """Return the five `bins` after adding `signed_count` events at `time`, a fraction of the window."""
    log_events(event_log, pixel_index, time, signed_count)
    position = time * (BINS - 1)
    return (
        bins[0] + signed_count * maximum(1 - position, 0.0),
        bins[1] + signed_count * maximum(1 - absolute(position - 1), 0.0),
        bins[2] + signed_count * maximum(1 - absolute(position - 2), 0.0),
        bins[3] + signed_count * maximum(1 - absolute(position - 3), 0.0),
        bins[4] + signed_count * maximum(position - 3, 0.0),
    )


@inlined
def draw_pixel_properties(sensor: Value, pixel_key: Value, column: Value) -> Value:
    """Return the fixed-pattern properties of a pixel. `hot_rate` is signed by polarity, and 0 for a normal pixel."""
    log_gain = sensor.mismatch * draw_normal(pixel_key, 0) + sensor.column_stripe * to_float(column % 2 * 2 - 1)
    log_ratio = sensor.imbalance + 0.5 * sensor.mismatch * draw_normal(pixel_key, 1)
    on_threshold = sensor.threshold * sensor.event_weight * exp(log_gain + log_ratio)
    off_threshold = sensor.threshold * sensor.event_weight * exp(log_gain - log_ratio)
    noise_rate = sensor.noise_rate * exp(0.8 * draw_normal(pixel_key, 2) - 0.3)
    leak_slope = sensor.leak_rate * exp(0.5 * draw_normal(pixel_key, 3)) * on_threshold
    crosstalk = sensor.crosstalk_probability * exp(draw_normal(pixel_key, 4) - 0.5)
    hot_rate = sensor.hot_pixel_rate * exp(7 * draw_uniform(pixel_key, 5) - 2.5)
    hot_rate = select_where(draw_uniform(pixel_key, 6) < 0.75, hot_rate, -hot_rate)
    hot_rate = select_where(draw_uniform(pixel_key, 7) < sensor.hot_pixel_fraction, hot_rate, 0.0)
    is_alive = draw_uniform(pixel_key, 8) >= sensor.dead_pixel_fraction
    return on_threshold, off_threshold, noise_rate, leak_slope, crosstalk, hot_rate, is_alive


@inlined
def accumulate_noise(
    bins: Value,
    event_log: Buffer,
    pixel_index: Value,
    sensor: Value,
    key: Value,
    interval: Value,
    probability: Value,
    hot_count: Value,
    delivery: Value,
) -> Value:
    """Add one substep's noise event with `probability`, and an expected signed `hot_count` of hot-pixel events."""
    start_time, duration = interval
    has_noise = draw_uniform(key, 0) < probability
    if is_any(has_noise):
        time = start_time + duration * draw_uniform(key, 1)
        signed_count = select_where(draw_uniform(key, 2) < sensor.noise_on_fraction, delivery, -delivery)
        signed_count = select_where(has_noise, signed_count, 0.0)
        bins = accumulate_events(bins, event_log, pixel_index, time, signed_count)
        pair_time = minimum(time + 0.5 * draw_uniform(key, 3) * draw_uniform(key, 4), 1.0)
        pair_count = select_where(draw_uniform(key, 5) < sensor.noise_pair_fraction, -signed_count, 0.0)
        bins = accumulate_events(bins, event_log, pixel_index, pair_time, pair_count)
    if is_any(hot_count != 0):
        burst_time = start_time + duration * draw_uniform(key, 6)
        burst_count = delivery * floor(hot_count + draw_uniform(key, 7))
        bins = accumulate_events(bins, event_log, pixel_index, burst_time, burst_count)
    return bins


@inlined
def simulate_pixel(inputs: Value, outputs: Value, sizes: Value, sequence_index: Value, pixel_index: Value) -> None:
    """Advance one pixel by `window_count` windows. `SensorSimulator.simulate_windows` defines the buffers."""
    textures, outlines, layers, poses, sensors, readouts = inputs
    states, voxels, targets, event_log = outputs
    sequence_count, layer_count, height, width, substep_count, first_window, window_count, seed = sizes
    pixel_count, time_count, substep_duration = height * width, window_count * substep_count, 1 / substep_count
    first_pose_index = sequence_index * (time_count + 1) * layer_count
    scene = (textures, outlines, layers, poses, sequence_index * layer_count, first_pose_index, layer_count)
    x, y = to_float(pixel_index % width) - width / 2, to_float(pixel_index // width) - height / 2

    record = 3 * sequence_index
    fields = load_record(sensors, record) + load_record(sensors, record + 1) + load_record(sensors, record + 2)
    sensor = SensorParameters(*fields)
    sequence_key = derive_key(to_uint32(seed), sequence_index)
    pixel_key = derive_key(derive_key(sequence_key, 0), pixel_index)
    properties = draw_pixel_properties(sensor, pixel_key, pixel_index % width)
    on_threshold, off_threshold, noise_rate, leak_slope, crosstalk, hot_rate, is_alive = properties
    tail_gain = 1 - exp(-substep_duration / sensor.tail_time_constant)

    state_offset = to_int64(sequence_index) * STATE_FIELDS * pixel_count + pixel_index
    receptor_level = load_value(states, state_offset)
    tail_level = load_value(states, state_offset + pixel_count)
    reference_level = load_value(states, state_offset + 2 * pixel_count)
    ready_time = load_value(states, state_offset + 3 * pixel_count)
    jitter_factor = load_value(states, state_offset + 4 * pixel_count)
    zero = x * 0.0
    if first_window == 0:
        receptor_level = log(render_radiance(scene, 0, x, y, False) + sensor.dark_current)
        tail_level, ready_time, jitter_factor = receptor_level, zero, zero + 1
        reference_level = receptor_level + (draw_uniform(pixel_key, 9) - 0.5) * minimum(on_threshold, off_threshold)
    level = receptor_level + sensor.tail_fraction * (tail_level - receptor_level)

    for window_index in range(window_count):
        window_counter = first_window + window_index
        window_key = derive_key(derive_key(pixel_key, 10), window_counter)
        is_delivered = draw_uniform(derive_key(sequence_key, 1), window_counter) >= sensor.window_loss_fraction
        delivery = select_where(is_alive, zero + select_where(is_delivered, 1.0, 0.0), zero)
        bins = (zero, zero, zero, zero, zero)
        for substep_index in range(substep_count):
            key, time_index = derive_key(window_key, substep_index), window_index * substep_count + substep_index
            start_time, end_time = substep_index * substep_duration, (substep_index + 1) * substep_duration
            radiance = render_radiance(scene, time_index + 1, x, y, False) + sensor.dark_current

            # Two first-order low-pass filters. Their output is taken to be linear within the substep.
            start_level = level
            receptor_gain = 1 - exp(-maximum(radiance, 0.1) * (substep_duration / sensor.time_constant))
            receptor_level += (log(radiance) - receptor_level) * receptor_gain
            tail_level += (receptor_level - tail_level) * tail_gain
            level = receptor_level + sensor.tail_fraction * (tail_level - receptor_level)
            level_change = level - start_level
            refractory_fraction = clip_value((ready_time - start_time) * substep_count, 0.0, 1.0)
            reference_level += sensor.resets_reference * level_change * refractory_fraction
            reference_level -= leak_slope * substep_duration

            event_index = 0
            step = jitter_factor * select_where(level > reference_level, on_threshold, -off_threshold)
            fires = (absolute(level - reference_level) >= absolute(step)) & (ready_time < end_time)
            while is_any(fires) and event_index < MAX_EVENTS_PER_SUBSTEP:
                event_key = derive_key(key, 8 + event_index)
                crossing = clip_value((reference_level + step - start_level) / (level_change + 1e-9), 0.0, 1.0)
                event_time = maximum(ready_time, start_time + crossing * substep_duration)
                is_transmitted = fires & (draw_uniform(event_key, 0) >= sensor.event_loss_fraction)
                signed_count = select_where(is_transmitted, select_where(step > 0, delivery, -delivery), 0.0)
                bins = accumulate_events(bins, event_log, pixel_index, event_time, signed_count)

                ready_time = select_where(fires, event_time + sensor.refractory_time, ready_time)
                ready_level = start_level + level_change * minimum((ready_time - start_time) * substep_count, 1.0)
                next_reference = select_where(sensor.resets_reference > 0, ready_level, reference_level + step)
                reference_level = select_where(fires, next_reference, reference_level)
                jitter_factor = select_where(fires, exp(sensor.jitter * draw_normal(event_key, 1)), jitter_factor)
                step = jitter_factor * select_where(level > reference_level, on_threshold, -off_threshold)
                fires = (absolute(level - reference_level) >= absolute(step)) & (ready_time < end_time)
                event_index += 1

            probability = noise_rate * substep_duration / sqrt(clip_value(radiance, 0.1, 4.0))
            probability += crosstalk * load_value(readouts, sequence_index * time_count + time_index)
            interval, hot_count = (start_time, substep_duration), hot_rate * substep_duration
            bins = accumulate_noise(
                bins, event_log, pixel_index, sensor, key, interval, probability, hot_count, delivery
            )

        ready_time = maximum(ready_time - 1, 0.0)
        image_index = to_int64(window_index) * sequence_count + sequence_index
        voxel_offset = image_index * BINS * pixel_count + pixel_index
        store_value(voxels, voxel_offset, sensor.event_weight * bins[0])
        store_value(voxels, voxel_offset + pixel_count, sensor.event_weight * bins[1])
        store_value(voxels, voxel_offset + 2 * pixel_count, sensor.event_weight * bins[2])
        store_value(voxels, voxel_offset + 3 * pixel_count, sensor.event_weight * bins[3])
        store_value(voxels, voxel_offset + 4 * pixel_count, sensor.event_weight * bins[4])
        target = render_radiance(scene, (window_index + 1) * substep_count, x, y, True) + sensor.dark_current
        store_value(targets, image_index * pixel_count + pixel_index, log(target))

    store_value(states, state_offset, receptor_level)
    store_value(states, state_offset + pixel_count, tail_level)
    store_value(states, state_offset + 2 * pixel_count, reference_level)
    store_value(states, state_offset + 3 * pixel_count, ready_time)
    store_value(states, state_offset + 4 * pixel_count, jitter_factor)


@kernel
def simulate_sequence(inputs: Value, outputs: Value, sizes: Value, sequence_index: int, pixel_count: int) -> None:
    """The CPU entry point: run `simulate_pixel` for every pixel of one sequence."""
    for pixel_index in range(pixel_count):
        simulate_pixel(inputs, outputs, sizes, sequence_index, pixel_index)
