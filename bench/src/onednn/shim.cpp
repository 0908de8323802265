// Builds and runs a oneDNN convolution from the description that describe.rs makes.
// Tensors are reordered into oneDNN's own memory beforehand, so a run is the primitive alone.

#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

static_assert(DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 312, "the race needs oneDNN 3.12 or newer");
static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP, "the race needs an OpenMP build of oneDNN");

using dnnl::algorithm;
using dnnl::memory;

using Word = char[24];

struct Convolution {
    Word pass;
    bool transposed, channels_last;
    size_t threads, axes;
    int64_t stride[3], gaps[3], pad_begin[3], pad_end[3];
};

struct View {
    Word name, dtype;
    size_t rank;
    int64_t extents[6], strides[6];
    void *data;
    size_t post_op;
};

struct PostOp {
    Word name, dtype;
    float alpha, beta;
};

struct Layer {
    Convolution convolution;
    const View *views;
    size_t view_count;
    const PostOp *post_ops;
    size_t post_op_count;
};

namespace {

template <class Value> using Dictionary = std::map<std::string, Value>;

const Dictionary<memory::data_type> TYPES = {
    {"f32", memory::data_type::f32}, {"bf16", memory::data_type::bf16}, {"f16", memory::data_type::f16},
    {"u8", memory::data_type::u8},   {"i8", memory::data_type::s8},     {"i32", memory::data_type::s32},
};

const Dictionary<dnnl::cpu_isa> ISAS = {
    {"sse41", dnnl::cpu_isa::sse41},
    {"avx2", dnnl::cpu_isa::avx2},
    {"avx2_vnni", dnnl::cpu_isa::avx2_vnni},
    {"avx512", dnnl::cpu_isa::avx512_core},
    {"avx512_vnni", dnnl::cpu_isa::avx512_core_vnni},
    {"avx512_bf16", dnnl::cpu_isa::avx512_core_bf16},
    {"amx", dnnl::cpu_isa::avx512_core_amx},
};

const Dictionary<int> ARGUMENTS = {
    {"src", DNNL_ARG_SRC},
    {"weights", DNNL_ARG_WEIGHTS},
    {"bias", DNNL_ARG_BIAS},
    {"dst", DNNL_ARG_DST},
    {"diff_src", DNNL_ARG_DIFF_SRC},
    {"diff_weights", DNNL_ARG_DIFF_WEIGHTS},
    {"diff_bias", DNNL_ARG_DIFF_BIAS},
    {"diff_dst", DNNL_ARG_DIFF_DST},
};

#define ROW(family, name) {#name, algorithm::family##_##name}
const Dictionary<algorithm> ELTWISE = {
    ROW(eltwise, abs),      ROW(eltwise, clip),      ROW(eltwise, elu),         ROW(eltwise, exp),
    ROW(eltwise, gelu_erf), ROW(eltwise, gelu_tanh), ROW(eltwise, hardsigmoid), ROW(eltwise, hardswish),
    ROW(eltwise, linear),   ROW(eltwise, log),       ROW(eltwise, logistic),    ROW(eltwise, mish),
    ROW(eltwise, pow),      ROW(eltwise, relu),      ROW(eltwise, round),       ROW(eltwise, soft_relu),
    ROW(eltwise, sqrt),     ROW(eltwise, square),    ROW(eltwise, swish),       ROW(eltwise, tanh),
};
const Dictionary<algorithm> BINARY = {
    ROW(binary, add), ROW(binary, sub), ROW(binary, mul), ROW(binary, div), ROW(binary, min), ROW(binary, max),
};

// Marks an argument as one of the `dw` post-op.
constexpr int FUSED = DNNL_ARG_ATTR_POST_OP_DW;

// The view as it lies in the caller's memory.
memory::desc stored(const View &view) {
    return {memory::dims(view.extents, view.extents + view.rank), TYPES.at(view.dtype),
            memory::dims(view.strides, view.strides + view.rank)};
}

// The view in whichever layout oneDNN likes.
memory::desc unconstrained(const View &view) {
    return {stored(view).get_dims(), TYPES.at(view.dtype), memory::format_tag::any};
}

// The views by the argument of the primitive that each is, and the attributes that they imply.
struct Arguments {
    std::map<int, View> views;
    dnnl::primitive_attr attributes;
    dnnl::post_ops chain;

    Arguments(const Layer &layer, const Layer *depthwise) {
        add_layer(layer, 0);
        if (depthwise) add_layer(*depthwise, FUSED);
        attributes.set_post_ops(chain);
        // Otherwise each run may allocate.
        attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    }

    // `mark` is `FUSED` or 0.
    void add_layer(const Layer &layer, int mark) {
        std::map<size_t, View> operands;
        for (size_t index = 0; index < layer.view_count; ++index) {
            const View &view = layer.views[index];
            const std::string name = view.name;
            // The post-op takes these from the `dst` of the layer before.
            if (mark && (name == "src" || name == "src_scale")) continue;
            if (name == "operand") operands[view.post_op] = view;
            else if (ARGUMENTS.count(name)) views[mark | ARGUMENTS.at(name)] = view;
            else add_quantisation(layer.convolution, view, mark);
        }
        if (mark) add_depthwise(layer.convolution);
        for (size_t position = 0; position < layer.post_op_count; ++position) {
            const PostOp &op = layer.post_ops[position];
            const View &dst = views.at(mark | DNNL_ARG_DST);
            if (operands.count(position)) add_binary(layer.convolution, op, operands[position], dst);
            else if (ELTWISE.count(op.name)) chain.append_eltwise(ELTWISE.at(op.name), op.alpha, op.beta);
            else add_sum(op, dst);
        }
    }

    void add_depthwise(const Convolution &convolution) {
        const auto type = [&](int argument) {
            const auto found = views.find(FUSED | argument);
            return found == views.end() ? memory::data_type::undef : TYPES.at(found->second.dtype);
        };
        const View &weights = views.at(FUSED | DNNL_ARG_WEIGHTS);
        chain.append_dw(type(DNNL_ARG_WEIGHTS), type(DNNL_ARG_BIAS), type(DNNL_ARG_DST),
                        weights.extents[weights.rank - 1], convolution.stride[0], convolution.pad_begin[0]);
    }

    // A field such as `weights_scale`. The weights come before these among the views.
    void add_quantisation(const Convolution &convolution, const View &view, int mark) {
        const std::string name = view.name, tensor = name.substr(0, name.find('_'));
        const int argument = mark | ARGUMENTS.at(tensor);
        // A mask has a bit for each axis along which the values differ.
        int mask = 0;
        if (view.extents[0] > 1 && tensor != "weights") mask = 0b10;
        else if (view.extents[0] > 1) mask = views.at(argument).rank > convolution.axes + 2 ? 0b11 : 0b1;
        const bool is_scale = name == tensor + "_scale";
        if (is_scale) attributes.set_scales_mask(argument, mask);
        else attributes.set_zero_points_mask(argument, mask);
        views[(is_scale ? DNNL_ARG_ATTR_SCALES : DNNL_ARG_ATTR_ZERO_POINTS) | argument] = view;
    }

    void add_sum(const PostOp &op, const View &dst) {
        const bool as_dst = !std::strcmp(op.dtype, dst.dtype);
        chain.append_sum(op.alpha, int32_t(op.beta), as_dst ? memory::data_type::undef : TYPES.at(op.dtype));
    }

    void add_binary(const Convolution &convolution, const PostOp &op, const View &operand, const View &dst) {
        const int slot = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len());
        const bool is_whole = stored(operand).get_dims() == stored(dst).get_dims();
        if (BINARY.count(op.name)) {
            const bool follows_dst = is_whole && !convolution.channels_last;
            chain.append_binary(BINARY.at(op.name), follows_dst ? unconstrained(operand) : stored(operand));
            views[slot | DNNL_ARG_SRC_1] = operand;
        } else {
            chain.append_prelu(is_whole ? (1 << operand.rank) - 1 : operand.extents[1] > 1 ? 0b10 : 0);
            views[slot | DNNL_ARG_WEIGHTS] = operand;
        }
    }

    // The tensor or its gradient, whichever the pass has.
    const View *find(const std::string &tensor) const {
        for (const std::string &name : {tensor, "diff_" + tensor})
            if (auto found = views.find(ARGUMENTS.at(name)); found != views.end()) return &found->second;
        return nullptr;
    }
};

struct Conv {
    static constexpr algorithm ALGORITHM = algorithm::convolution_auto;
    using Forward = dnnl::convolution_forward::primitive_desc;
    using Data = dnnl::convolution_backward_data::primitive_desc;
    using Weights = dnnl::convolution_backward_weights::primitive_desc;
};

struct Deconv {
    static constexpr algorithm ALGORITHM = algorithm::deconvolution_direct;
    using Forward = dnnl::deconvolution_forward::primitive_desc;
    using Data = dnnl::deconvolution_backward_data::primitive_desc;
    using Weights = dnnl::deconvolution_backward_weights::primitive_desc;
};

template <class Op>
dnnl::primitive_desc choose(const dnnl::engine &engine, const Convolution &convolution, const Arguments &arguments) {
    const auto image = convolution.channels_last ? stored : unconstrained;
    const memory::desc src = image(*arguments.find("src")), dst = image(*arguments.find("dst"));
    const memory::desc weights = unconstrained(*arguments.find("weights"));
    const memory::desc bias = arguments.find("bias") ? stored(*arguments.find("bias")) : memory::desc();
    const auto list = [&](const int64_t *values) { return memory::dims(values, values + convolution.axes); };
    const memory::dims stride = list(convolution.stride), gaps = list(convolution.gaps);
    const memory::dims begin = list(convolution.pad_begin), end = list(convolution.pad_end);

    const std::string pass = convolution.pass;
    if (pass == "forward")
        return typename Op::Forward(engine, dnnl::prop_kind::forward_inference, Op::ALGORITHM, src, weights, bias, dst,
                                    stride, gaps, begin, end, arguments.attributes);
    // A gradient may be wider than its tensor, but a forward pass multiplies two of one type.
    const auto narrowed = [&](const std::string &tensor) {
        View view = *arguments.find(tensor);
        std::strcpy(view.dtype, arguments.find("dst")->dtype);
        return view;
    };
    const typename Op::Forward hint(engine, dnnl::prop_kind::forward_training, Op::ALGORITHM, image(narrowed("src")),
                                    unconstrained(narrowed("weights")), bias, dst, stride, gaps, begin, end);
    if (pass == "backward_data")
        return typename Op::Data(engine, Op::ALGORITHM, src, weights, dst, stride, gaps, begin, end, hint,
                                 arguments.attributes);
    return typename Op::Weights(engine, Op::ALGORITHM, src, weights, bias, dst, stride, gaps, begin, end, hint,
                                arguments.attributes);
}

// Keeps exceptions out of Rust.
template <class Action> const char *message_of(Action action) {
    thread_local std::string message;
    try {
        action();
        return nullptr;
    } catch (const std::exception &failure) {
        message = failure.what();
        return message.c_str();
    }
}

} // namespace

struct Primitive {
    dnnl::engine engine;
    dnnl::stream stream{engine};
    dnnl::primitive_desc description;
    dnnl::primitive primitive;
    std::map<int, View> views;
    std::map<int, memory> tensors;
    // The same tensors, in the form that a run takes without allocating.
    std::vector<dnnl_exec_arg_t> bound;

    Primitive(const Convolution &convolution, const Arguments &arguments, const Primitive *previous)
        : engine(previous ? previous->engine : dnnl::engine(dnnl::engine::kind::cpu, 0)),
          description((convolution.transposed ? choose<Deconv> : choose<Conv>)(engine, convolution, arguments)),
          primitive(description), views(arguments.views) {
        // The first layer's `dst` only describes the value in between.
        if (auto last = views.extract(FUSED | DNNL_ARG_DST)) views[DNNL_ARG_DST] = last.mapped();
        for (const auto &[argument, view] : views) {
            // Scales, zero points and the slopes of `prelu` have no layout to choose.
            const memory::desc chosen = description.query_md(dnnl::query::exec_arg_md, argument);
            if (argument == DNNL_ARG_SRC && previous && previous->tensors.at(DNNL_ARG_DST).get_desc() == chosen) {
                tensors[argument] = previous->tensors.at(DNNL_ARG_DST);
                continue;
            }
            tensors[argument] = memory(chosen.is_zero() ? stored(view) : chosen, engine);
            if (view.data) copy(memory(stored(view), engine, view.data), tensors[argument]);
        }
        tensors[DNNL_ARG_SCRATCHPAD] = memory(description.scratchpad_desc(), engine);
        for (const auto &[argument, tensor] : tensors) bound.push_back({argument, tensor.get()});
    }

    void copy(memory from, memory to) {
        dnnl::reorder(from, to).execute(stream, from, to);
        stream.wait();
    }
};

extern "C" {

int race_version(int part) {
    const dnnl::version_t &version = *dnnl::version();
    return part == 0 ? version.major : part == 1 ? version.minor : version.patch;
}

const char *race_cap_isa(const char *name) {
    return message_of([&] {
        if (dnnl::set_max_cpu_isa(ISAS.at(name)) != dnnl::status::success)
            throw std::runtime_error("this build of oneDNN cannot be held to an instruction set");
    });
}

const char *race_create(const Layer *layer, const Layer *depthwise, const Primitive *previous, Primitive **primitive) {
    return message_of([&] {
        omp_set_num_threads(int(layer->convolution.threads));
        *primitive = new Primitive(layer->convolution, Arguments(*layer, depthwise), previous);
    });
}

const char *race_run(Primitive *self) {
    const dnnl_status_t status =
        dnnl_primitive_execute(self->primitive.get(), self->stream.get(), int(self->bound.size()), self->bound.data());
    return status == dnnl_success ? nullptr : "oneDNN could not run its primitive";
}

const char *race_fetch(Primitive *self, const char *name, void *data) {
    return message_of([&] {
        const int argument = ARGUMENTS.at(name);
        self->copy(self->tensors.at(argument), memory(stored(self->views.at(argument)), self->engine, data));
    });
}

const char *race_implementation(const Primitive *self) { return self->description.impl_info_str(); }

void race_destroy(Primitive *self) { delete self; }
}
